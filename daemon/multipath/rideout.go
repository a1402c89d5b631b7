package multipath

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	// A reconfigure stalls multipathd and concerns every map on the machine, so a burst of
	// attaches shares one: it comes after quiet, or at the latest after longestBatch.
	quiet        = time.Second
	longestBatch = 10 * time.Second
	// Spacing makes attaches that come one after another share them too. It grows with the time that
	// one takes, so that on a full host multipathd spends no more than a share of its time on them.
	leastSpacing, mostSpacing = 6 * time.Second, time.Minute
	share                     = 8
	// settling is how long a reconfigure, which is answered before it is done, may take to show.
	settling = 30 * time.Second
	// A reconfigure restarts the countdown of every map that has no path. It waits for
	// countdowns that end within courtesy, and no longer: new volumes are unprotected meanwhile.
	courtesy = 30 * time.Second

	firstRetry     = 250 * time.Millisecond
	lastRetry      = 30 * time.Second
	defaultPolling = 5 * time.Second // multipathd's polling_interval
)

// commander is a client.
type commander interface {
	ask(ctx context.Context, command string) (string, error)
	order(ctx context.Context, command string) error
}

// standingOrders are what multipathd forgets at a reconfigure.
type standingOrders interface {
	// heldLivePath returns a held disk that would be put in use at once, or "".
	heldLivePath() string
	repeatOrders(ctx context.Context)
}

// wish is the ride-out of one map.
type wish struct {
	wanted  volume.RideOut
	asked   time.Time // when multipathd was reconfigured for it; zero if it was not
	tries   int
	news    bool            // it changed the drop-in, so multipathd cannot know of it yet
	inForce *volume.RideOut // nil while unknown
}

// rideOuts brings multipathd's no_path_retry in line with what is wanted.
type rideOuts struct {
	log    *slog.Logger
	daemon commander
	file   *dropIn
	orders standingOrders
	poke   chan struct{}

	mu     sync.Mutex // taken after the file's
	wishes map[string]*wish

	// Only run touches these.
	polling   time.Duration
	postponed time.Time // since when a reconfigure has been waiting; zero if none is
	next      time.Time // no reconfigure comes before this
	unsettled time.Time // when a reconfigure was sent that has not shown yet
}

func newRideOuts(log *slog.Logger, daemon commander, file *dropIn, orders standingOrders) *rideOuts {
	return &rideOuts{
		log: log, daemon: daemon, file: file, orders: orders,
		poke: make(chan struct{}, 1), wishes: map[string]*wish{}, polling: defaultPolling,
	}
}

func (r *rideOuts) set(wwid string, d volume.RideOut) {
	if !sysfs.PlainWord(wwid) {
		return // it cannot have a map either
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.wishes[wwid]
	if old != nil && old.wanted == d {
		return
	}
	r.wishes[wwid] = &wish{wanted: d}
	if old != nil {
		r.wishes[wwid].inForce = old.inForce
	}
	r.wake()
}

func (r *rideOuts) wake() {
	select {
	case r.poke <- struct{}{}:
	default:
	}
}

func (r *rideOuts) clear(wwid string) error {
	return r.file.edit(func(retries map[string]string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.wishes, wwid)
		delete(retries, wwid)
	})
}

// mapMade cuts the wait for the next retry short, if a wish was waiting for its map.
func (r *rideOuts) mapMade(wwid string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if w := r.wishes[wwid]; w != nil && w.inForce == nil {
		r.wake()
	}
}

func (r *rideOuts) inForce(wwid string) *volume.RideOut {
	r.mu.Lock()
	defer r.mu.Unlock()
	if w := r.wishes[wwid]; w != nil && w.inForce != nil {
		return new(*w.inForce)
	}
	return nil
}

func (r *rideOuts) run(ctx context.Context, notify func(host.Event)) {
	var retry <-chan time.Time
	pause, complaint := firstRetry, ""
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.poke:
			if r.unsettled.IsZero() { // or else the standing orders come first
				r.gather(ctx)
			}
			pause = firstRetry
		case <-retry:
		}
		before := r.unsettled
		done, err := r.apply(ctx, notify)
		if err == nil {
			complaint = ""
		} else if !errors.Is(err, errAway) && ctx.Err() == nil && err.Error() != complaint {
			complaint = err.Error()
			r.log.Warn("cannot apply ride-outs yet", "error", err)
		}
		if r.unsettled.After(before) {
			pause = firstRetry
		}
		if retry = nil; !done && r.resting() {
			retry = time.After(time.Until(r.next))
		} else if !done {
			retry = time.After(pause)
			if pause = min(2*pause, lastRetry); !r.postponed.IsZero() || !r.unsettled.IsZero() {
				pause = min(pause, 2*time.Second)
			}
		}
	}
}

// resting reports whether the last reconfigure has shown, and it is too soon for another.
func (r *rideOuts) resting() bool { return r.unsettled.IsZero() && time.Now().Before(r.next) }

func (r *rideOuts) gather(ctx context.Context) {
	latest := time.After(longestBatch)
	for {
		select {
		case <-r.poke:
			continue
		case <-time.After(quiet):
		case <-latest:
		case <-ctx.Done():
		}
		return
	}
}

var pollingInterval = regexp.MustCompile(`(?m)^\s*polling_interval\s+"?([1-9][0-9]{0,5})\b`)

func (r *rideOuts) readPolling(ctx context.Context) error {
	config, err := r.daemon.ask(ctx, "show config")
	if match := pollingInterval.FindStringSubmatch(config); match != nil {
		n, _ := strconv.Atoi(match[1])
		r.polling = time.Duration(n) * time.Second
	}
	return err
}

// apply makes one pass, and reports whether every wish is met.
func (r *rideOuts) apply(ctx context.Context, notify func(host.Event)) (done bool, err error) {
	// multipathd's listings are dear on a full host, and it has had no cause to change.
	resting := r.resting()
	var askErr error
	if !resting {
		askErr = r.readPolling(ctx)
	}
	// Written even while multipathd is away, for it to find when it starts.
	written := map[string]*wish{}
	err = r.file.edit(func(retries map[string]string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		for wwid, w := range r.wishes {
			retry := noPathRetry(w.wanted, r.polling)
			w.news = w.news || retries[wwid] != retry
			written[wwid], retries[wwid] = w, retry
		}
	})
	if len(written) == 0 && r.unsettled.IsZero() {
		return err == nil, err
	}
	if err != nil || askErr != nil || resting {
		return false, errors.Join(err, askErr)
	}
	reply, err := r.daemon.ask(ctx, "show maps raw format %w,%N,%Q")
	if err != nil {
		return false, err
	}
	seen, outages := parseQueueing(reply, r.polling)
	stale, awaited, done := r.compare(written, seen, notify)
	var countdown time.Duration // the shortest
	for wwid, left := range outages {
		// A map that lost its paths before its first reconfigure is counting down from the wrong number.
		if w := written[wwid]; w != nil && w.news && w.tries == 0 {
			stale = append(stale, w)
		} else if left > 0 && (countdown == 0 || left < countdown) {
			countdown = left
		}
	}

	if !r.unsettled.IsZero() {
		r.orders.repeatOrders(ctx)
		if !awaited {
			r.next = r.unsettled.Add(min(max(share*time.Since(r.unsettled), leastSpacing), mostSpacing))
			r.unsettled = time.Time{}
		}
	}
	if len(stale) == 0 {
		r.postponed = time.Time{}
		return done, nil
	}
	if r.postponed.IsZero() {
		r.postponed = time.Now()
	}
	if time.Now().Before(r.next) || countdown > 0 && countdown <= courtesy-time.Since(r.postponed) {
		return false, nil
	}
	// It may be another disk now, so not even a moment's I/O must reach it.
	if disk := r.orders.heldLivePath(); disk != "" {
		if time.Since(r.postponed) < courtesy {
			return false, nil
		}
		return false, fmt.Errorf("a reconfigure would put %s in use, which is held", disk)
	}
	if err := r.daemon.order(ctx, "reconfigure"); err != nil {
		return false, err
	}
	r.postponed, r.unsettled, r.next = time.Time{}, time.Now(), time.Now().Add(leastSpacing)
	for _, w := range stale {
		w.asked = r.unsettled
		w.tries++
	}
	return false, nil
}

// compare stores what is in force. It returns the wishes that need a reconfigure, and
// whether any still waits for the last one to show.
func (r *rideOuts) compare(wishes map[string]*wish, seen map[string]volume.RideOut, notify func(host.Event)) (stale []*wish, awaited, done bool) {
	done = true
	for wwid, w := range wishes {
		actual, known := seen[wwid]
		switch {
		case !known: // no map yet, or one in an outage
			done = false
			continue
		case noPathRetry(actual, r.polling) == noPathRetry(w.wanted, r.polling):
			actual, w.news = w.wanted, false
		// A map that multipathd was not expecting keeps its old settings through one reconfigure.
		case w.tries == 0, w.tries == 1 && time.Since(w.asked) >= settling:
			stale, done = append(stale, w), false
			continue
		case time.Since(w.asked) < settling:
			awaited, done = true, false
			continue
		default:
			done = false // keep looking, but another reconfigure would do no better
		}
		r.mu.Lock()
		changed := w.inForce == nil || *w.inForce != actual
		w.inForce = &actual
		r.mu.Unlock()
		if changed {
			if actual != w.wanted {
				r.log.Warn("multipathd does not apply the ride-out; look for another no_path_retry in multipathd show config",
					"wwid", wwid, "wanted", w.wanted, "in_force", actual)
			}
			notify(host.Event{Kind: host.MapChanged, WWID: wwid})
		}
	}
	return stale, awaited, done
}

func noPathRetry(d volume.RideOut, polling time.Duration) string {
	switch d {
	case 0:
		return "fail"
	case volume.Forever:
		return "queue"
	}
	return fmt.Sprint(int64((time.Duration(d) + polling - 1) / polling))
}

// parseQueueing reads lines of "WWID,PATHS,QUEUEING". A map with no path shows a countdown
// and then "off" in place of its setting, so it is listed apart, with the time that it has left.
func parseQueueing(reply string, polling time.Duration) (seen map[string]volume.RideOut, outages map[string]time.Duration) {
	seen, outages = map[string]volume.RideOut{}, map[string]time.Duration{}
	for line := range strings.Lines(reply) {
		fields := strings.Split(strings.TrimSpace(line), ",")
		if len(fields) != 3 {
			continue
		}
		wwid, paths, state := fields[0], fields[1], fields[2]
		number, unit, _ := strings.Cut(state, " ")
		n, _ := strconv.ParseUint(number, 10, 24) // which stops at its largest, so no product overflows
		switch {
		case state == "on":
			seen[wwid] = volume.Forever
		case state == "-", state == "off" && paths != "0":
			seen[wwid] = 0
		case unit == "chk":
			seen[wwid] = volume.RideOut(time.Duration(n) * polling)
		case unit == "sec", state == "off":
			outages[wwid] = time.Duration(n) * time.Second
		}
	}
	return seen, outages
}
