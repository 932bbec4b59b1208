package adaptive

import "slices"

// heldSlots are the slots of failed attempts that still count against the limit.
// Each is the time when it becomes free, the soonest first.
type heldSlots []float64

func (h *heldSlots) add(until float64) {
	i, _ := slices.BinarySearch(*h, until)
	*h = slices.Insert(*h, i, until)
}

func (h *heldSlots) count(now float64) int {
	for len(*h) > 0 && (*h)[0] <= now {
		*h = (*h)[1:]
	}
	return len(*h)
}
