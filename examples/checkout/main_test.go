package main

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	if os.Getenv(ordersVariable) != "" {
		main()
		return
	}
	goleak.VerifyTestMain(m)
}

func TestScenes(t *testing.T) {
	const completed = "completed: payment [charge], inventory [reserve], shipping [ship]"
	wants := []struct {
		ending string
		story  []string // in this order
	}{
		{completed, []string{"pay: succeeded", "reserve: succeeded", "ship: succeeded -> completed"}},
		{completed, []string{"answers 503", "answers 503", "reserve applied"}},
		{"compensated: payment [charge refund], inventory [], shipping []", []string{"sold out) -> compensate", "refund applied"}},
		{"compensated: payment [charge refund], inventory [reserve release], shipping []", []string{"no such address", "release applied", "refund applied"}},
		{completed, []string{"pay: unknown", "the inquiry says applied -> continue"}},
		{completed, []string{"pay: unknown", "the inquiry failed", "halt 1: in doubt at pay", "as applied", "reserve applied"}},
		{completed, []string{"charge applied", "is killed", "the inquiry says applied -> continue"}},
	}
	if len(wants) != len(scenes) {
		t.Fatalf("%d scenes, and %d endings", len(scenes), len(wants))
	}
	var all sync.WaitGroup // they mostly wait for timeouts, so -parallel would hold them back for nothing
	for i, want := range wants {
		all.Go(func() {
			t.Run(scenes[i].title, func(t *testing.T) {
				ending, story := play(t, scenes[i])
				if ending != want.ending {
					t.Errorf("got %q, want %q\n%s", ending, want.ending, story)
				}
				rest, found := story, false
				for _, line := range want.story {
					if _, rest, found = strings.Cut(rest, line); !found {
						t.Fatalf("%q is missing, or out of order:\n%s", line, story)
					}
				}
			})
		})
	}
	all.Wait()
}

func play(t *testing.T, s scene) (ending, story string) {
	path := filepath.Join(t.TempDir(), "timeline")
	out, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	if ending, err = s.play(t.Context(), timeline{out}); err != nil {
		t.Error(err)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return ending, string(text)
}
