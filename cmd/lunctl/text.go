package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/lund-storage/lund/daemon/volume"
)

const (
	standardWidth = 80
	columnGap     = "  "
	// minColumn is the least room in which a shortened column still says something.
	minColumn = 10
	ellipsis  = "..."
)

// clean makes other people's text safe for a terminal. A line break or a tab becomes a space, and
// not an escape, since lund's own messages may have several lines.
func clean(text string) string {
	return volume.Escape(strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) {
			return ' '
		}
		return r
	}, text))
}

func cleanLines(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	for i, line := range lines {
		lines[i] = clean(line)
	}
	return strings.Join(lines, "\n")
}

// table returns a line for each row. Only the last column gives way to width, because the
// others hold names that people copy. It loses its beginning, where iSCSI names are alike.
func table(rows [][]string, width int) []string {
	return paintedTable(rows, width, func(_, _ int, cell string) string { return cell })
}

// paintedTable is table with a function that colours the cells of all columns but the last.
func paintedTable(rows [][]string, width int, paint func(row, column int, cell string) string) []string {
	last := len(rows[0]) - 1
	widths := make([]int, last)
	for _, row := range rows {
		for i := range row {
			row[i] = cmp.Or(clean(row[i]), "-")
			if i < last {
				widths[i] = max(widths[i], utf8.RuneCountInString(row[i]))
			}
		}
	}
	lines := make([]string, len(rows))
	for n, row := range rows {
		var b strings.Builder
		room := width
		for i, cell := range row[:last] {
			b.WriteString(paint(n, i, cell) + strings.Repeat(" ", widths[i]-utf8.RuneCountInString(cell)) + columnGap)
			room -= widths[i] + len(columnGap)
		}
		cell := []rune(row[last])
		switch {
		case room < minColumn:
		case len(cell) > room:
			b.WriteString(ellipsis + string(cell[len(cell)-room+len(ellipsis):]))
		default:
			b.WriteString(row[last])
		}
		lines[n] = strings.TrimRight(b.String(), " ") + "\n"
	}
	return lines
}

// wrap breaks text between words, and indents later lines as far as prefix reaches.
func wrap(prefix, text string, width int) string {
	return wrapUnder(prefix, strings.Repeat(" ", utf8.RuneCountInString(prefix)), text, width)
}

// wrapUnder is wrap with an indent of the caller's, which is as wide as prefix looks.
func wrapUnder(prefix, indent, text string, width int) string {
	var b strings.Builder
	b.WriteString(prefix)
	margin := utf8.RuneCountInString(indent)
	column := margin
	for i, word := range strings.Split(clean(text), " ") {
		length := utf8.RuneCountInString(word)
		switch {
		case i == 0:
		case column+1+length > width:
			b.WriteString("\n" + indent)
			column = margin
		default:
			b.WriteByte(' ')
			column++
		}
		b.WriteString(word)
		column += length
	}
	return b.String() + "\n"
}

func listed(n int, noun string) string {
	switch n {
	case 0:
		return "No " + noun + "s.\n"
	case 1:
		return "\n1 " + noun + " listed.\n"
	}
	return fmt.Sprintf("\n%d %ss listed.\n", n, noun)
}

// formatSize spells a size as lsblk does, and 0 as nothing.
func formatSize(bytes uint64) string {
	if bytes == 0 {
		return ""
	}
	size, unit := float64(bytes), 0
	for ; size >= 1024; size /= 1024 {
		unit++
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", size), ".0") + "BKMGTPE"[unit:unit+1]
}

func formatSpan(d time.Duration) string {
	const day = 24 * time.Hour
	d = max(0, d).Round(time.Second)
	switch {
	case d >= day:
		return fmt.Sprintf("%dd%dh", d/day, d%day/time.Hour)
	case d >= time.Hour:
		return fmt.Sprintf("%dh%dm", d/time.Hour, d%time.Hour/time.Minute)
	}
	return d.String()
}

func yesNo(b bool) string {
	if b {
		return "yes"
	}
	return "no"
}
