package main

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/policy/saga"
)

// scene is one order, and what goes wrong with it.
type scene struct {
	title         string
	item, address string // if not a kettle, to a good address

	stockOutage   int32 // requests that inventory answers with 503
	silentPayment bool  // the charge is applied, and its answer never comes
	inquiryDown   bool
	kill          bool // the order service, once the card is charged
}

var scenes = []scene{
	{title: "All is well"},
	{title: "Stock answers 503, and recovers", stockOutage: 2},
	{title: "Sold out, so refund", item: "piano"},
	{title: "A bad address, so release and refund", address: "nowhere"},
	{title: "Payment times out, and the inquiry finds it paid", silentPayment: true},
	{title: "The inquiry is down too, so halt until a person resolves it", silentPayment: true, inquiryDown: true},
	{title: "Killed after the charge, and restarted", silentPayment: true, kill: true},
}

// play returns the order's status and the services' ledgers.
func (c scene) play(ctx context.Context, out timeline) (string, error) {
	fmt.Fprintf(out, "%s\n", c.title)
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	s, network := &shop{out: out}, &network{scene: c, out: out, charged: make(chan struct{}, 1)}
	defer s.close()
	if err := s.open(ctx, network.front); err != nil {
		return "", err
	}

	o := order{ID: "order-9", Item: cmp.Or(c.item, "kettle"), Address: cmp.Or(c.address, "12 Mill Lane")}
	out.say("customer", "orders a "+o.Item+", to "+o.Address)
	if err := call(ctx, s.customer, http.MethodPost, s.ordersURL, o, new(status)); err != nil {
		return "", err
	}
	if c.kill {
		if err := s.restartAfter(ctx, network.charged); err != nil {
			return "", err
		}
	}
	got, err := s.await(ctx, o.ID)
	if err == nil && got.Halt != nil {
		got, err = s.resolveByHand(ctx, o, got)
	}
	if err != nil {
		return "", err
	}
	ledgers, err := s.ledgers(ctx)
	ending := fmt.Sprintf("%s: %s", got.Status, ledgers)
	fmt.Fprintf(out, "  => %s\n\n", ending)
	return ending, err
}

func (s *shop) restartAfter(ctx context.Context, charged <-chan struct{}) error {
	select {
	case <-charged:
	case <-ctx.Done():
		return ctx.Err()
	}
	s.killOrders()
	s.out.say("orders", "is killed; the next process waits out the step's timeout")
	return s.startOrders()
}

// resolveByHand plays the person on call, who can read the payment's database.
func (s *shop) resolveByHand(ctx context.Context, o order, halted status) (got status, err error) {
	for line := range strings.Lines(halted.Story) {
		s.out.say("person", "| "+strings.TrimSuffix(line, "\n"))
	}
	charges, err := s.services[0].entries(ctx, halted.Halt.Operation.Key)
	if err != nil || len(charges) == 0 {
		return halted, err
	}
	s.out.say("person", "finds that key among the charges, and resolves the step as applied")
	o.Charge = charges[0].ID
	answer := saga.Resolution[order]{Halt: halted.Halt.Number, Finding: saga.Applied, Data: &o, Note: "seen in the ledger"}
	err = call(ctx, s.customer, http.MethodPost, s.ordersURL+"/"+o.ID+"/resolution", answer, &got)
	return got, err
}

// network plays a scene's faults in front of the services.
type network struct {
	scene
	out           timeline
	stockRequests atomic.Int32
	charged       chan struct{}
}

func (n *network) front(name string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case name == "inventory" && n.stockRequests.Add(1) <= n.stockOutage, r.Method == http.MethodGet && n.inquiryDown:
			n.out.say(name, "answers 503")
			http.Error(w, "down", http.StatusServiceUnavailable)
		case r.URL.Path == "/charge" && n.silentPayment:
			next.ServeHTTP(httptest.NewRecorder(), r)
			n.out.say(name, "does not answer")
			select {
			case n.charged <- struct{}{}:
			default:
			}
			<-r.Context().Done()
		default:
			next.ServeHTTP(w, r)
		}
	})
}
