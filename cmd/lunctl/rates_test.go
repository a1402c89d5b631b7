package main

import (
	"testing"
	"time"

	"github.com/lund-storage/lund/dbus/client"
)

func TestRates(t *testing.T) {
	at := func(seconds int64, c client.Counters) sample {
		return newSample(time.Unix(seconds, 0), []client.VolumeCounters{{Name: "db", Total: c}})
	}
	first := at(0, client.Counters{Errors: 5})
	before := at(2, client.Counters{Reads: 10, ReadBytes: 1000, ReadTime: time.Second, Errors: 6})
	later := client.Counters{Reads: 16, ReadBytes: 1600, ReadTime: 2 * time.Second, Writes: 2, WriteBytes: 80, WriteTime: time.Second, InFlight: 3, Errors: 7}
	for name, c := range map[string]struct {
		before, now sample
		want        rates
	}{
		"a busy device":     {before, at(4, later), rates{Reads: 3, Writes: 1, ReadBytes: 300, WriteBytes: 40, Latency: 0.25, InFlight: 3, Errors: 2}},
		"a replaced device": {before, at(4, client.Counters{Reads: 1}), rates{}},
		"a new volume":      {newSample(time.Unix(2, 0), nil), at(4, later), rates{InFlight: 3, Errors: 2}},
	} {
		got := c.now.ratesSince(c.before, first)[0].rates
		if got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
