package batch_test

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/outbox/internal/batch"
)

func TestCallsThatArriveDuringABatchShareTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sizes []int
		errFirst := errors.New("the first batch fails")
		g := batch.Group[int, int]{Run: func(ins []int) (outs []int, _ error) {
			time.Sleep(time.Second)
			if sizes = append(sizes, len(ins)); len(sizes) == 1 {
				return nil, errFirst
			}
			for _, in := range ins {
				outs = append(outs, -in)
			}
			return outs, nil
		}}
		var wg sync.WaitGroup
		for n := range batch.MaxSize + 3 {
			wg.Go(func() {
				if out, err := g.Do(n); out != -n || errors.Is(err, errFirst) != (n == 0) {
					t.Errorf("call %d got %d and %v", n, out, err)
				}
			})
			synctest.Wait()
		}
		wg.Wait()
		if want := []int{1, batch.MaxSize, 2}; !slices.Equal(sizes, want) {
			t.Errorf("the batches had %v calls, want %v", sizes, want)
		}
	})
}
