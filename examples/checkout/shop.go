package main

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

const pollPause = 20 * time.Millisecond

// shop is the four services, in a directory of their own.
type shop struct {
	dir      string
	out      timeline
	services []*service // payment, inventory, shipping
	customer *http.Client

	// socket outlives each process of the order service, so its address stays.
	socket    *os.File
	ordersURL string
	orders    *exec.Cmd
}

func (s *shop) open(ctx context.Context, front func(name string, next http.Handler) http.Handler) (err error) {
	s.customer = &http.Client{Transport: transport.MustNew(policy.Keyed())}
	if s.dir, err = os.MkdirTemp("", "checkout"); err != nil {
		return err
	}
	for _, name := range []string{"payment", "inventory", "shipping"} {
		started, err := startService(ctx, s.dir, name, s.out, func(next http.Handler) http.Handler { return front(name, next) })
		if err != nil {
			return err
		}
		s.services = append(s.services, started)
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return err
	}
	defer listener.Close()
	s.ordersURL = "http://" + listener.Addr().String() + "/orders"
	if s.socket, err = listener.File(); err != nil {
		return err
	}
	return s.startOrders()
}

func (s *shop) startOrders() error {
	to := downstreams{Payment: s.services[0].URL, Inventory: s.services[1].URL, Shipping: s.services[2].URL}
	settings, err := json.Marshal(ordersSettings{Dir: s.dir, To: to})
	self, notFound := os.Executable()
	if err := errors.Join(err, notFound); err != nil {
		return err
	}
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), ordersVariable+"="+string(settings))
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = s.out.File, os.Stderr, []*os.File{s.socket}
	if _, err := cmd.StdinPipe(); err != nil { // which closes if this process dies
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	s.orders = cmd
	return nil
}

func (s *shop) killOrders() {
	if s.orders != nil {
		_ = s.orders.Process.Kill()
		_ = s.orders.Wait() // it reports the kill
		s.orders = nil
	}
}

// await returns an order's status once its saga has ended or halted.
func (s *shop) await(ctx context.Context, id string) (status, error) {
	for {
		var got status
		err := call(ctx, s.customer, http.MethodGet, s.ordersURL+"/"+id, nil, &got)
		if !got.Status.Active() {
			return got, err
		}
		time.Sleep(pollPause)
	}
}

// ledgers lists what each service has applied.
func (s *shop) ledgers(ctx context.Context) (string, error) {
	var parts []string
	for _, service := range s.services {
		entries, err := service.entries(ctx, "")
		if err != nil {
			return "", err
		}
		var actions []string
		for _, e := range entries {
			actions = append(actions, e.Action)
		}
		parts = append(parts, service.name+" ["+strings.Join(actions, " ")+"]")
	}
	return strings.Join(parts, ", "), nil
}

func (s *shop) close() {
	s.killOrders()
	s.socket.Close()
	s.customer.CloseIdleConnections()
	for _, service := range s.services {
		service.close()
	}
	os.RemoveAll(s.dir)
}
