package multipath

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// defaultPolling is multipathd's own polling_interval.
const defaultPolling = 5 * time.Second

// pollingInterval is the unit in which no_path_retry counts.
func pollingInterval(loaded Config) time.Duration {
	seconds, err := strconv.ParseUint(loaded.inSection("defaults", "polling_interval"), 10, 20)
	if err != nil || seconds == 0 {
		return defaultPolling
	}
	return time.Duration(seconds) * time.Second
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

// listQueueing is the command whose reply parseQueueing reads.
const listQueueing = "show maps raw format %w,%N,%Q,%f"

// mapQueueing is how multipathd treats a map.
type mapQueueing struct {
	rideOut volume.RideOut
	// inOutage is set for a map with no path. It shows a countdown, and then "off", in place of its ride-out.
	inOutage bool
	// unset is for a map for which multipathd has no no_path_retry at all.
	unset bool
	// overridden is for a map that has its no_path_retry from lund's overrides section.
	overridden bool
	hasPath    bool
	queues     bool // the kernel's table has queue_if_no_path
}

// ConfiguredRideOut implements driver.Inventory.
func (m *Maps) ConfiguredRideOut(ctx context.Context, mp host.Map) (volume.RideOut, error) {
	config, err := m.daemon.ask(ctx, "show config")
	if err != nil {
		return 0, err
	}
	seen, err := m.queueingOf(ctx, mp, pollingInterval(ParseConfig(config)))
	switch {
	case err != nil:
		return 0, err
	case seen.inOutage:
		return 0, volume.Errorf(volume.Unreachable, "its map has no working path, so multipathd does not say how long it queues; give ride_out")
	case seen.overridden:
		return 0, volume.Errorf(volume.Busy, "its map has lund's overrides since an outage, so multipathd does not show its own queueing; give ride_out")
	case mp.Queueing && seen.rideOut == 0:
		return volume.Forever, nil // the kernel queues, and multipathd will not end that
	}
	return seen.rideOut, nil
}

// queueingOf waits if multipathd is behind the kernel. Newer versions count no path of a new map until they have checked one.
func (m *Maps) queueingOf(ctx context.Context, mp host.Map, polling time.Duration) (seen mapQueueing, err error) {
	blocking.Until(ctx, 2*polling, func() bool {
		var reply string
		reply, err = m.daemon.ask(ctx, listQueueing)
		seen = parseQueueing(reply, polling)[mp.WWID]
		isBehind := seen.inOutage && mp.HasActivePath()
		return err != nil || !isBehind
	})
	return seen, err
}

// parseQueueing reads lines of "WWID,PATHS,QUEUEING,FEATURES".
func parseQueueing(reply string, polling time.Duration) map[string]mapQueueing {
	found := map[string]mapQueueing{}
	for line := range strings.Lines(reply) {
		fields := strings.Split(strings.TrimSpace(line), ",")
		if len(fields) < 3 {
			continue
		}
		wwid, paths, state := fields[0], fields[1], fields[2]
		number, unit, _ := strings.Cut(state, " ")
		count, _ := strconv.ParseUint(number, 10, 24) // which stops at its largest
		seen := mapQueueing{hasPath: paths != "0", queues: strings.Contains(line, queueIfNoPath)}
		switch {
		case state == "on":
			seen.rideOut = volume.Forever
		case state == "-":
			seen.unset = true
		case state == "off":
			seen.inOutage = !seen.hasPath
		case unit == "chk":
			seen.rideOut = volume.RideOut(time.Duration(count) * polling)
			seen.overridden = number == overrideRetry
		case unit == "sec":
			seen.inOutage = true
			seen.overridden = time.Duration(count)*time.Second > overriddenCountdown*polling
		default:
			continue
		}
		found[wwid] = seen
	}
	return found
}
