package main

import (
	"bytes"
	"fmt"
	"html"
	"slices"
)

const (
	panelWidth, panelHeight = 400, 140
	headroom                = 18 // for the names of the troubles
	left, top               = 52, 92
	columnStep, rowStep     = panelWidth + 56, panelHeight + 52

	// Every panel has this many requests a second at its top. Room for the highest
	// peak would flatten all else, so a peak is cut off and labelled.
	most = 4 * capacity

	offeredColour, usefulColour, demandColour = "#c2410c", "#93c5fd", "#1e3a8a"
)

// chart draws a panel for each result, all on one scale.
type chart struct{ bytes.Buffer }

func drawChart(results []result) []byte {
	var c chart
	width, height := left+len(layouts)*columnStep-36, top+len(contenders)*rowStep-14
	fmt.Fprintf(&c, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="11" fill="#374151">`+"\n", width, height)
	c.WriteString("<title>Offered load and useful work through a surge, an outage and a flaky spell</title>\n")
	c.WriteString(`<rect width="100%" height="100%" fill="white"/>` + "\n")
	c.legend()
	for i, r := range results {
		column, row := i/len(contenders), i%len(contenders)
		fmt.Fprintf(&c, `<g transform="translate(%d %d)">`+"\n", left+column*columnStep, top+row*rowStep)
		if row == 0 {
			c.text(0, -34, `font-size="14" font-weight="bold"`, r.layout.name)
		}
		c.panel(r)
		c.WriteString("</g>\n")
	}
	c.WriteString("</svg>\n")
	return c.Bytes()
}

func (c *chart) legend() {
	c.text(left, 24, "", "Each second:")
	for i, key := range []struct{ stroke, label string }{
		{`stroke="` + offeredColour + `" stroke-width="2"`, "requests offered"},
		{`stroke="` + demandColour + `"`, "calls made"},
		{`stroke="` + usefulColour + `" stroke-width="10"`, "calls served"},
		{`stroke="#6b7280" stroke-dasharray="4 3"`, "server's capacity"},
	} {
		x := left + 100 + 150*i
		fmt.Fprintf(c, `<path d="M%d 20h24" %s/>`+"\n", x, key.stroke)
		c.text(float64(x+30), 24, "", key.label)
	}
}

func (c *chart) panel(r result) {
	t := r.median()
	c.text(0, -8, `font-size="12" font-weight="bold"`, r.contender)
	c.text(panelWidth, -8, `text-anchor="end"`, fmt.Sprintf("surge and after: %.0f%% served", t.served(surge)))
	for _, trouble := range troubles {
		fmt.Fprintf(c, `<rect x="%.1f" width="%.1f" height="%d" fill="#f3f4f6"/>`+"\n", x(trouble.from), x(trouble.to-trouble.from), panelHeight)
		c.text(x(trouble.from+trouble.to)/2, 12, `text-anchor="middle" font-style="italic"`, trouble.name)
	}
	fmt.Fprintf(c, `<polygon points="0,%d %s%d,%[1]d" fill="%[4]s"/>`+"\n", panelHeight, c.points(&t.useful), panelWidth, usefulColour)
	fmt.Fprintf(c, `<path d="M0 %.1fh%d" stroke="#6b7280" stroke-dasharray="4 3"/>`+"\n", y(capacity), panelWidth)
	fmt.Fprintf(c, `<polyline points="%s" fill="none" stroke="%s"/>`+"\n", c.points(&t.calls), demandColour)
	fmt.Fprintf(c, `<polyline points="%s" fill="none" stroke="%s" stroke-width="1.5"/>`+"\n", c.points(&t.offered), offeredColour)
	fmt.Fprintf(c, `<path d="M0 0v%dh%d" fill="none" stroke="#9ca3af"/>`+"\n", panelHeight, panelWidth)
	for _, n := range []int{0, capacity, 2 * capacity, 3 * capacity, most} {
		c.text(-6, y(n)+4, `text-anchor="end"`, fmt.Sprint(n))
	}
	for _, second := range []int{0, 20, 40, 60, seconds} {
		c.text(x(second), panelHeight+14, `text-anchor="middle"`, fmt.Sprintf("%d s", second))
	}
	if peak := slices.Max(t.offered[:]); peak > most {
		c.text(x(surge.to+2), y(most)+4, `fill="`+offeredColour+`"`, fmt.Sprintf("peak %d", peak))
	}
}

func (c *chart) points(s *series) string {
	var points bytes.Buffer
	for second, n := range s[:seconds] {
		fmt.Fprintf(&points, "%.1f,%.1f ", x(second)+x(1)/2, y(n))
	}
	return points.String()
}

func (c *chart) text(x, y float64, attributes, text string) {
	fmt.Fprintf(c, `<text x="%.1f" y="%.1f" %s>%s</text>`+"\n", x, y, attributes, html.EscapeString(text))
}

func x(second int) float64 { return float64(second) * panelWidth / seconds }

func y(n int) float64 { return panelHeight - (panelHeight-headroom)*float64(min(n, most))/most }
