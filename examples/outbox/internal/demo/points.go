package demo

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync/atomic"

	"github.com/saferetry/saferetry/examples/outbox/points"
)

const (
	pointsRole = "points service"

	// fatalRun is the run of its handler at which each process is killed.
	fatalRun = 7
)

// PlayPoints is the points service, if this process was started for that. Its
// lives end in turn before and after a commit.
func PlayPoints() {
	Play(pointsRole, func(args []string) error {
		life, err := strconv.Atoi(args[1])
		if err != nil {
			return err
		}
		db, err := OpenSQLite(args[0])
		if err != nil {
			return err
		}
		box, err := points.NewInbox(context.Background(), db)
		if err != nil {
			return err
		}
		listener, err := net.FileListener(os.NewFile(3, "listener"))
		if err != nil {
			return err
		}

		var runs atomic.Int64
		add := box.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			points.Add(w, r)
			if runs.Add(1) == fatalRun && life%2 == 0 {
				Die("after its write, before the commit")
			}
		}))
		return http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Println(deliveryLine)
			add.ServeHTTP(w, r)
			if runs.Load() >= fatalRun && life%2 == 1 {
				Die("after the commit, before it answered")
			}
		}))
	})
}
