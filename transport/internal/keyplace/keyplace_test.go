package keyplace_test

import (
	"testing"
	"time"

	"github.com/saferetry/saferetry/transport/internal/keyplace"
)

func TestAFullMemoryKeepsItsDoubtsUntilTheirKeysHaveExpired(t *testing.T) {
	m := keyplace.Memory{Limit: 2}
	doubt := func(id keyplace.ID, atHome bool, now time.Duration) bool {
		return m.Doubt(id, keyplace.Doubt{Store: "eu", AtHome: atHome, Now: now, Kept: time.Hour})
	}
	if !doubt(1, true, 0) || m.IsFull(0) || !doubt(2, true, 0) || !m.IsFull(0) {
		t.Fatal("want room for exactly two doubts")
	}
	if doubt(3, true, 30*time.Minute) || !doubt(4, false, 30*time.Minute) {
		t.Error("want room only for the doubt that is away from its home")
	}
	for id, want := range map[keyplace.ID]string{1: "eu", 2: "eu", 3: "", 4: "eu"} {
		if got := m.Find(id).Store; got != want {
			t.Errorf("key %d is at %q, want %q", id, got, want)
		}
	}
	if !m.IsFull(89*time.Minute) || m.IsFull(90*time.Minute) {
		t.Error("want it full for as long as the doubt that found no room matters")
	}
}

func TestAppliedKeysMakeRoomForNewerOnes(t *testing.T) {
	m := keyplace.Memory{Limit: 10}
	for id := range keyplace.ID(100) {
		m.Enter(id, "eu")
		m.Applied(id, "eu")
		m.Leave(id)
	}
	if m.Find(79).Store != "" || m.Find(90).Store != "eu" || m.IsFull(0) {
		t.Errorf("an old key has %+v and a recent one %+v; full: %t", m.Find(79), m.Find(90), m.IsFull(0))
	}
}
