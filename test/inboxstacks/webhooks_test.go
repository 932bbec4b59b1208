package inboxstacks_test

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-github/v93/github"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stripe/stripe-go/v85/webhook"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
)

// sender describes one source of webhooks.
type sender struct {
	name     string
	maxBytes int64
	verify   func(r *http.Request, body []byte) error
	id       func(r *http.Request, body []byte) string
}

func receive(store inbox.Store, from sender, handler http.Handler) (http.Handler, error) {
	box, err := inbox.New(store, func(*http.Request) string { return from.name },
		inbox.WithKey(from.id),
		inbox.WithCompared(func(r *http.Request, _ []byte) []byte { return []byte(r.Host + r.RequestURI) }),
		inbox.WithRetention(30*24*time.Hour),
		inbox.WithMaxRequestBytes(from.maxBytes))
	if err != nil {
		return nil, err
	}
	once := box.Wrap(handler)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, from.maxBytes))
		if err != nil || from.verify(r, body) != nil {
			http.Error(w, "the body or its signature is bad", http.StatusBadRequest)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		once.ServeHTTP(w, r)
	}), nil
}

func stripeSender(secret string) (sender, error) {
	from := sender{
		name: "stripe", maxBytes: 1 << 20,
		verify: func(r *http.Request, body []byte) error {
			return webhook.ValidatePayload(body, r.Header.Get("Stripe-Signature"), secret)
		},
		id: func(_ *http.Request, body []byte) string {
			var event struct{ ID string }
			_ = json.Unmarshal(body, &event) // without an id the request gets 400
			return event.ID
		},
	}
	return from, nil
}

func gitHubSender(secret string) (sender, error) {
	from := sender{
		name: "github", maxBytes: 25 << 20,
		verify: func(r *http.Request, body []byte) error {
			return github.ValidateSignature(r.Header.Get(github.SHA256SignatureHeader), body, []byte(secret))
		},
		id: func(r *http.Request, _ []byte) string { return github.DeliveryID(r) },
	}
	return from, nil
}

func standardSender(secret string) (sender, error) {
	hook, err := standardwebhooks.NewWebhook(secret)
	if err != nil {
		return sender{}, err
	}
	from := sender{
		name: "billing", maxBytes: 1 << 20,
		verify: func(r *http.Request, body []byte) error { return hook.Verify(body, r.Header) },
		id:     func(r *http.Request, _ []byte) string { return r.Header.Get("Webhook-Id") },
	}
	return from, nil
}

func TestWebhookThatIsRedeliveredTakesEffectOnce(t *testing.T) {
	const secret, forged = "whsec_c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0", "whsec_Zm9yZ2VkZm9yZ2VkZm9yZ2VkZm9yZ2Vk"
	for name, c := range map[string]struct {
		sender func(secret string) (sender, error)
		sign   func(secret, id string, body []byte) http.Header
	}{
		"Stripe": {stripeSender, func(secret, _ string, body []byte) http.Header {
			return http.Header{"Stripe-Signature": {webhook.GenerateTestSignedPayload(&webhook.UnsignedPayload{Payload: body, Secret: secret}).Header}}
		}},
		"GitHub": {gitHubSender, func(secret, id string, body []byte) http.Header {
			mac := hmac.New(sha256.New, []byte(secret))
			mac.Write(body)
			return http.Header{"X-Github-Delivery": {id}, "X-Hub-Signature-256": {"sha256=" + hex.EncodeToString(mac.Sum(nil))}}
		}},
		"Standard Webhooks": {standardSender, func(secret, id string, body []byte) http.Header {
			hook, _ := standardwebhooks.NewWebhook(secret)
			signature, _ := hook.Sign(id, time.Now(), body)
			return http.Header{"Webhook-Id": {id}, "Webhook-Timestamp": {fmt.Sprint(time.Now().Unix())}, "Webhook-Signature": {signature}}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newShop(t)
				from, err := c.sender(secret)
				must(t, err)
				h, err := receive(s.store, from, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
					if body, _ := io.ReadAll(r.Body); strings.Contains(string(body), "pending") {
						s.charge(r.Context())
					}
				}))
				must(t, err)
				deliver := func(secret, id string, pending, want int) {
					t.Helper()
					body := fmt.Appendf(nil, `{"id":%q,"pending":%d}`, id, pending)
					r, w := httptest.NewRequest(http.MethodPost, "/hooks", bytes.NewReader(body)), httptest.NewRecorder()
					r.Header = c.sign(secret, id, body)
					if h.ServeHTTP(w, r); w.Code != want {
						t.Errorf("the event %q got %d %s, want %d", id, w.Code, w.Body, want)
					}
				}
				deliver(forged, "evt_1", 2, 400)
				deliver(secret, "", 2, 400)
				deliver(secret, "evt_1", 2, 200)
				time.Sleep(4 * 24 * time.Hour)
				deliver(secret, "evt_1", 1, 200)
				deliver(forged, "evt_1", 1, 400)
				s.wantLedger(1, 1)
				deliver(secret, "evt_2", 1, 200)
				s.wantLedger(2, 2)
			})
		})
	}
}

func TestWebhookThatFailsRunsAgainOnlyIfItHadNoEffect(t *testing.T) {
	from := sender{
		name: "billing", maxBytes: 1 << 20,
		verify: func(*http.Request, []byte) error { return nil },
		id:     func(*http.Request, []byte) string { return "evt_1" },
	}
	for name, c := range map[string]struct {
		option                  sqlstore.Option
		first, redelivery, runs int
	}{
		"503 with a transaction": {nil, 503, 200, 2},
		"429 without one":        {sqlstore.WithoutTransaction(), 429, 200, 2},
		"503 without one":        {sqlstore.WithoutTransaction(), 503, 503, 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, c.option)
			h, err := receive(s.store, from, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if s.runs.CompareAndSwap(0, 1) {
					w.WriteHeader(c.first)
					return
				}
				s.charge(r.Context())
			}))
			must(t, err)
			for _, want := range []int{c.first, c.redelivery} {
				if got := send(h, http.MethodPost, "k"); got.Code != want {
					t.Errorf("got %d, want %d", got.Code, want)
				}
			}
			s.wantLedger(c.runs, c.runs-1)
		})
	}
}
