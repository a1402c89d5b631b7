package main

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/lund-storage/lund/dbus/client"
)

// sample is the counters at one moment.
type sample struct {
	at      time.Time
	volumes []client.VolumeCounters
	byName  map[counted]client.Counters
}

// counted names a volume's device, or with disk set one of its paths.
type counted struct{ volume, disk string }

func (a *app) readSample(ctx context.Context, names []string) (sample, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	volumes, err := a.lund.ReadCounters(ctx, names...)
	return newSample(time.Now(), volumes), err
}

func newSample(at time.Time, volumes []client.VolumeCounters) sample {
	s := sample{at, volumes, map[counted]client.Counters{}}
	for _, v := range volumes {
		s.byName[counted{v.Name, ""}] = v.Total
		for _, p := range v.Paths {
			s.byName[counted{v.Name, p.Path.Disk}] = p.Counters
		}
	}
	return s
}

// rates are a device's I/O in one interval. Scripts depend on the keys.
type rates struct {
	Reads      float64 `json:"reads_per_second"`
	Writes     float64 `json:"writes_per_second"`
	ReadBytes  float64 `json:"read_bytes_per_second"`
	WriteBytes float64 `json:"write_bytes_per_second"`
	Latency    float64 `json:"latency_seconds"`
	InFlight   uint64  `json:"in_flight"`
	Errors     uint64  `json:"errors"`
}

type volumeRates struct {
	Name string `json:"name"`
	rates
	Paths []pathRates `json:"paths"`
}

type pathRates struct {
	Portal    string           `json:"portal"`
	Interface string           `json:"interface"`
	Disk      string           `json:"disk"`
	State     client.PathState `json:"state"`
	Slow      bool             `json:"slow"`
	rates
}

type intervalJSON struct {
	Time    *time.Time    `json:"time"`
	Volumes []volumeRates `json:"volumes"`
}

// ratesSince returns the busiest volume first. The errors count from the first sample.
func (s sample) ratesSince(before, first sample) []volumeRates {
	all := []volumeRates{}
	for _, v := range s.volumes {
		row := volumeRates{Name: v.Name, rates: s.ratesOf(counted{v.Name, ""}, before, first), Paths: []pathRates{}}
		for _, p := range v.Paths {
			path := p.Path
			row.Paths = append(row.Paths, pathRates{
				path.Portal, path.Interface, path.Disk, path.State, path.SlowRoundTrip > 0, s.ratesOf(counted{v.Name, path.Disk}, before, first),
			})
		}
		all = append(all, row)
	}
	slices.SortStableFunc(all, func(a, b volumeRates) int { return cmp.Compare(b.Reads+b.Writes, a.Reads+a.Writes) })
	return all
}

func (s sample) ratesOf(device counted, before, first sample) rates {
	now := s.byName[device]
	r := rates{InFlight: now.InFlight, Errors: now.Errors - min(now.Errors, first.byName[device].Errors)}
	old, wasThere := before.byName[device]
	wasReplaced := now.Reads < old.Reads || now.Writes < old.Writes || now.ReadTime < old.ReadTime || now.WriteTime < old.WriteTime ||
		now.ReadBytes < old.ReadBytes || now.WriteBytes < old.WriteBytes
	if !wasThere || wasReplaced {
		return r
	}
	seconds := s.at.Sub(before.at).Seconds()
	reads, writes := float64(now.Reads-old.Reads), float64(now.Writes-old.Writes)
	r.Reads, r.Writes = reads/seconds, writes/seconds
	r.ReadBytes, r.WriteBytes = float64(now.ReadBytes-old.ReadBytes)/seconds, float64(now.WriteBytes-old.WriteBytes)/seconds
	if reads+writes > 0 {
		r.Latency = (now.ReadTime - old.ReadTime + now.WriteTime - old.WriteTime).Seconds() / (reads + writes)
	}
	return r
}
