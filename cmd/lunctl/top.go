package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/lund-storage/lund/daemon/volume"
)

func (a *app) topCommand() *cobra.Command {
	interval, count := 2*time.Second, 0
	cmd := &cobra.Command{
		Use:   "top [NAME... | --label KEY=VALUE]",
		Short: "Show the I/O of volumes and their paths, live",
		Long: `Show each volume and each of its paths, the busiest volume first, until you press
q. READ/S and WRITE/S are bytes. LATENCY is the mean of the requests that have
ended in the interval, QUEUE is those in flight, and ERRORS is the SCSI commands
that have failed since the command began. With --json, each line is an interval.`,
		Example: `  lunctl top
  lunctl top db --count 1 --json`,
	}
	cmd.Flags().Var(single("DURATION", func(text string) (err error) {
		interval, err = volume.ParseDuration(text)
		if err == nil && interval < 100*time.Millisecond {
			err = errors.New("it must be at least 100ms")
		}
		return err
	}), "interval", "between updates (default 2s)")
	cmd.Flags().IntVar(&count, "count", 0, "end after `N` updates")
	chosen := selectionFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		volumes, err := a.readSelected(cmd.Context(), chosen, true)
		if err != nil {
			return err
		}
		var names []string
		if len(chosen.names) > 0 || len(chosen.labels) > 0 {
			names = []string{""} // which matches none, where an empty list would match all
			for _, v := range volumes {
				names = append(names, v.Name)
			}
		}
		return a.top(cmd.Context(), names, interval, count)
	}
	return cmd
}

func (a *app) top(ctx context.Context, names []string, interval time.Duration, count int) error {
	show := func(rates []volumeRates) error { return a.print(a.formatRates(rates) + "\n") }
	switch {
	case a.json:
		show = func(rates []volumeRates) error { return a.printJSONLine(intervalJSON{timeJSON(time.Now()), rates}) }
	case a.terminal && count != 1:
		var leave func()
		ctx, leave = a.enterFullScreen(ctx)
		defer leave()
		show = a.redraw
	}
	first, err := a.readSample(ctx, names)
	last := first
	for n := 0; err == nil && (count <= 0 || n < count); n++ {
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return nil
		}
		before := last
		last, err = a.readSample(ctx, names)
		if err == nil {
			err = show(last.ratesSince(before, first))
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// enterFullScreen returns a context that ends at q or at a signal, and a function that restores the terminal.
func (a *app) enterFullScreen(ctx context.Context) (_ context.Context, leave func()) {
	const alternateScreen, normalScreen, controlC = "\x1b[?1049h", "\x1b[?1049l", 3
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	keyboard := int(os.Stdin.Fd())
	saved, err := term.MakeRaw(keyboard) // it fails if standard input is no terminal, which leaves the signals
	if err == nil {
		go func() {
			defer stop()
			for key := make([]byte, 1); key[0] != 'q' && key[0] != controlC; {
				_, err := os.Stdin.Read(key)
				if err != nil {
					return
				}
			}
		}()
	}
	fmt.Fprint(a.stdout, alternateScreen)
	return ctx, func() {
		stop()
		fmt.Fprint(a.stdout, normalScreen)
		if saved != nil {
			_ = term.Restore(keyboard, saved) // the terminal has gone
		}
	}
}

func (a *app) redraw(rates []volumeRates) error {
	const clearScreen = "\x1b[H\x1b[2J"
	width, height, err := term.GetSize(int(os.Stdout.Fd()))
	if err == nil && width > 0 {
		a.width = width
	}
	lines := strings.Split(strings.TrimSuffix(a.formatRates(rates), "\n"), "\n")
	if height > 1 && len(lines) > height {
		lines = append(lines[:height-1], fmt.Sprintf("(%d more lines)", len(lines)-height+1))
	}
	return a.print(clearScreen + strings.Join(lines, "\r\n"))
}

func (a *app) formatRates(volumes []volumeRates) string {
	if len(volumes) == 0 {
		return listed(0, "volume")
	}
	// Fixed widths keep the columns still from one update to the next.
	const figures, figuresWidth = " %7s %7s %6s %8s %5s %6s %s", 55
	nameWidth := min(max(a.width-figuresWidth, minColumn), 48)
	var b strings.Builder
	row := func(name string, cells ...any) {
		line := fmt.Sprintf("%-*s", nameWidth, shorten(clean(name), nameWidth)) + fmt.Sprintf(figures, cells...)
		b.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	figuresOf := func(name string, r rates, note string) {
		latency := "-"
		if r.Reads+r.Writes > 0 {
			latency = formatLatency(r.Latency)
		}
		row(name, cmp.Or(formatSize(uint64(r.ReadBytes)), "0"), cmp.Or(formatSize(uint64(r.WriteBytes)), "0"),
			fmt.Sprintf("%.0f", r.Reads+r.Writes), latency, fmt.Sprint(r.InFlight), fmt.Sprint(r.Errors), note)
	}
	row("VOLUME AND PATH", "READ/S", "WRITE/S", "IOPS", "LATENCY", "QUEUE", "ERRORS", "STATE")
	for _, v := range volumes {
		figuresOf(v.Name, v.rates, "")
		for i, p := range v.Paths {
			branch, _ := a.branch(i == len(v.Paths)-1)
			state := a.paint(pathConcern(p.State), clean(string(p.State)))
			if p.Slow {
				state = a.paint(warning, "slow")
			}
			figuresOf(branch+strings.TrimSuffix(viaInterface(p.Portal, p.Interface), ":3260"), p.rates, state)
		}
	}
	return b.String()
}

func formatLatency(seconds float64) string {
	if seconds >= 1 {
		return fmt.Sprintf("%.1fs", seconds)
	}
	return fmt.Sprintf("%.1fms", seconds*1000)
}

// shorten drops the middle of a text, since names and addresses tend to differ at both ends.
func shorten(text string, width int) string {
	runes := []rune(text)
	if len(runes) <= width {
		return text
	}
	head := (width - len(ellipsis)) / 2
	return string(runes[:head]) + ellipsis + string(runes[len(runes)-(width-head-len(ellipsis)):])
}
