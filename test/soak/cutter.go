package main

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
)

// The mean number of bytes that pass each way before a cut. Requests are longer
// than answers, so the two directions get about as many cuts.
const (
	meanRequestBytes = 24 << 10
	meanAnswerBytes  = 4 << 10
)

// A cutter is a TCP proxy that ends each connection at a random byte, in a
// request or in an answer, with a FIN or with a reset. It draws the offsets for
// each connection, which Toxiproxy's limit_data does not.
type cutter struct {
	listener net.Listener
	target   string
	stop     context.CancelFunc
	running  sync.WaitGroup

	requestCuts, answerCuts atomic.Int64
}

// A cut is the fate of one connection: it ends at whichever offset comes first.
type cut struct {
	request, answer int64
	reset           bool
}

func newCutter(target string, seed, stream uint64) (*cutter, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	c := &cutter{listener: listener, target: target, stop: stop}
	r := rand.New(rand.NewPCG(^seed, stream))
	c.running.Go(func() {
		defer listener.Close()
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			// Under an exponential draw every byte is as likely as any other to be the last.
			fate := cut{int64(r.ExpFloat64() * meanRequestBytes), int64(r.ExpFloat64() * meanAnswerBytes), r.IntN(2) == 0}
			c.running.Go(func() { c.relay(ctx, client.(*net.TCPConn), fate) })
		}
	})
	return c, nil
}

func (c *cutter) relay(ctx context.Context, client *net.TCPConn, fate cut) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", c.target)
	if err != nil {
		return
	}
	if fate.reset {
		_ = client.SetLinger(0) // without it the cut is a FIN, which serves too
	}
	hangUp := func() {
		client.Close()
		server.Close()
	}
	defer context.AfterFunc(ctx, hangUp)()

	var first sync.Once
	pass := func(to, from net.Conn, limit int64, cuts *atomic.Int64) {
		// The wrapper keeps io.Copy from splice, whose pooled pipes would count as descriptors.
		_, err := io.CopyN(struct{ io.Writer }{to}, from, limit)
		first.Do(func() {
			if err == nil {
				cuts.Add(1)
			}
			hangUp()
		})
	}
	c.running.Go(func() { pass(server, client, fate.request, &c.requestCuts) })
	pass(client, server, fate.answer, &c.answerCuts)
}

func (c *cutter) close() {
	c.listener.Close()
	c.stop()
	c.running.Wait()
}
