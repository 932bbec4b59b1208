package outbox

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/saferetry/saferetry/internal/later"
)

func sample(tb testing.TB, name string) []byte {
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		tb.Fatal(err)
	}
	return data
}

func TestMessageOfVersion1OpensWhole(t *testing.T) {
	data := sample(t, "message-v1.bin")
	stored, err := decodeRequest(data)
	if err != nil {
		t.Fatal(err)
	}
	req := stored.request(stored.declare(t.Context()))
	body, _ := io.ReadAll(req.Body)
	header := http.Header{"Content-Type": {"application/json"}, "X-Tag": {"one", "two: 2"}, "x-empty": {""}}
	if req.Method != http.MethodPost || req.URL.String() != "https://10.0.0.1/v1/a%2Fb?x=1&y=2" || req.Host != "pay.example.com" ||
		!reflect.DeepEqual(req.Header, header) || string(body) != "{\"amount\":1200}\r\n\r\n\xff" || !stored.KeyGiven {
		t.Errorf("got %+v with the body %q", req, body)
	}
	want := later.Declared{Tenant: "acme", Keyed: new(false), Total: time.Second, Attempt: 2 * time.Second, BodyIdle: 3 * time.Second, Settle: 4 * time.Second}
	if got := later.DeclaredIn(req.Context()); !reflect.DeepEqual(got, want) {
		t.Errorf("the context declares %+v, want %+v", got, want)
	}
	if again := stored.encode(); !bytes.Equal(again, data) {
		t.Errorf("it is now written as %q; that needs a new version", again)
	}
}

func TestChangedMessageIsNeverRead(t *testing.T) {
	data := sample(t, "message-v1.bin")
	for i := range data {
		changed := bytes.Clone(data)
		changed[i] ^= 4
		for _, damaged := range [][]byte{data[:i], changed} {
			if _, err := decodeRequest(damaged); err == nil {
				t.Errorf("%q was read", damaged)
			}
		}
	}
	if _, err := decodeRequest([]byte("saferetry outbox 2\nanything")); !errors.Is(err, errNewer) {
		t.Errorf("got %v, want advice to upgrade", err)
	}
}

func TestUnheardResultOfVersion1OpensWhole(t *testing.T) {
	got, err := decodeEnding(string(sample(t, "result-v1.json")))
	want := ending{Version: 1, State: Rejected, Response: &storedResponse{
		Status: 402, Header: http.Header{"Content-Type": {"text/plain"}}, Body: []byte("declined"), Cut: true,
	}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v and %v", got, err)
	}
	if _, err := decodeEnding(`{"version":2,"state":7}`); !errors.Is(err, errNewer) {
		t.Errorf("got %v, want advice to upgrade", err)
	}
}
