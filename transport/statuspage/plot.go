package statuspage

import (
	"fmt"
	"strings"
)

// A plot is drawn in units of its own, and stretched to fit. The line of latency
// runs above the bars of outcomes.
const (
	stepWidth            = 4
	lineTop, lineBottom  = 2, 16
	barsTop, barsBottom  = 20, 44
	leastHeightOfTrouble = 2 // so that one failure among thousands still shows
	firstTroubledPart    = 2 // in barClasses
)

// plot is a history as SVG paths.
type plot struct {
	Bars        []bar
	Latency     string
	MostSeconds float32 // the top of the latency's scale
	Most        uint32  // the top of the bars' scale
}

type bar struct{ Class, Path string }

var barClasses = [...]string{"succeeded", "permanent", "transient", "unknown", "refused"}

func plotOf(history []tally) plot {
	var p plot
	for _, t := range history {
		p.Most, p.MostSeconds = max(p.Most, t.Ended()+t.Refused), max(p.MostSeconds, t.MeanSeconds)
	}
	var paths [len(barClasses)]strings.Builder
	var line strings.Builder
	for i, t := range history {
		x, y := i*stepWidth, float64(barsBottom)
		for part, n := range [...]uint32{t.Succeeded, t.Permanent, t.Transient, t.Unknown, t.Refused} {
			if n == 0 {
				continue
			}
			height := float64(n) / float64(p.Most) * (barsBottom - barsTop)
			if part >= firstTroubledPart {
				height = max(height, leastHeightOfTrouble)
			}
			y -= height
			fmt.Fprintf(&paths[part], "M%d %.1fh%dv%.1fh-%[3]dz", x, y, stepWidth-1, height)
		}
		if t.Ended() == 0 || p.MostSeconds == 0 {
			continue
		}
		move := "M"
		if i > 0 && history[i-1].Ended() > 0 {
			move = "L"
		}
		fmt.Fprintf(&line, "%s%d %.1fh%d", move, x, lineBottom-t.MeanSeconds/p.MostSeconds*(lineBottom-lineTop), stepWidth-1)
	}
	for part, class := range barClasses {
		if paths[part].Len() > 0 {
			p.Bars = append(p.Bars, bar{Class: class, Path: paths[part].String()})
		}
	}
	p.Latency = line.String()
	return p
}
