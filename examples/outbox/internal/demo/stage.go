package demo

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"log"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	_ "modernc.org/sqlite" // the driver "sqlite"

	"github.com/saferetry/saferetry/examples/outbox/points"
)

// Orders is how many orders a demonstration places.
const Orders = 30

// Stage is a temporary directory and a points service that keeps being killed.
type Stage struct {
	URL string // of the points service

	ctx        context.Context
	stop       context.CancelCauseFunc
	log        *log.Logger
	dir        string
	socket     *os.File // kept open, so that each process has the same port
	balances   *sql.DB
	processes  sync.WaitGroup
	deliveries atomic.Int64
}

// OpenSQLite opens a file that several processes use.
func OpenSQLite(path string) (*sql.DB, error) {
	file := url.URL{Scheme: "file", Path: path, RawQuery: "_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)"}
	return sql.Open("sqlite", file.String())
}

// Start returns a stage that prints to out. The caller must close it.
func Start(ctx context.Context, out io.Writer) (_ *Stage, err error) {
	s := &Stage{log: log.New(out, "", 0)}
	s.ctx, s.stop = context.WithCancelCause(ctx)
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	if s.dir, err = os.MkdirTemp("", "outbox"); err != nil {
		return nil, err
	}
	if s.balances, err = OpenSQLite(s.Path("points.db")); err != nil {
		return nil, err
	}
	if _, err := s.balances.ExecContext(ctx, points.Schema); err != nil {
		return nil, err
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	if s.socket, err = listener.File(); err != nil {
		return nil, err
	}
	s.URL = "http://" + listener.Addr().String()
	s.KeepRunning(pointsRole, s.Path("points.db"))
	return s, nil
}

// Path names a file that lasts as long as the stage.
func (s *Stage) Path(name string) string { return filepath.Join(s.dir, name) }

// Finish waits until no message is waiting, and prints deliveries against points.
// It returns an error unless each order has counted once.
func (s *Stage) Finish(waiting func() (int, error)) error {
	for giveUp := time.Now().Add(2 * time.Minute); ; time.Sleep(20 * time.Millisecond) {
		n, err := waiting()
		switch {
		case err != nil:
			return err
		case s.ctx.Err() != nil:
			return context.Cause(s.ctx)
		case n == 0:
			return s.tally()
		case time.Now().After(giveUp):
			return fmt.Errorf("%d messages are still waiting", n)
		}
	}
}

func (s *Stage) tally() error {
	s.stop(nil)
	s.processes.Wait()
	var total int
	if err := s.balances.QueryRow("SELECT coalesce(sum(points), 0) FROM balances").Scan(&total); err != nil {
		return err
	}
	s.log.Printf("\n%d orders, %d deliveries, %d points", Orders, s.deliveries.Load(), total)
	if total != Orders*points.PerOrder {
		return fmt.Errorf("want %d points", Orders*points.PerOrder)
	}
	return nil
}

// Close ends the processes and removes the directory.
func (s *Stage) Close() {
	s.stop(nil)
	s.processes.Wait()
	if s.balances != nil {
		s.balances.Close()
	}
	s.socket.Close()
	os.RemoveAll(s.dir)
}
