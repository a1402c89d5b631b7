package mountplan

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// A change turns a sound volume into the one that a case is about.
type change func(*State)

// sound is an attached volume that is mounted on /a.
func sound(changes ...change) *State {
	s := &State{
		Now: time.Unix(1e9, 0), Intent: layer.Intent{Goal: layer.Up}, Steps: reconcile.History{},
		Record: records.Record{Phase: records.Attached, Filesystem: records.Filesystem{Type: volume.Ext4, Mark: "ours"}},
		Below:  layer.Device{Name: "dm-3", Ready: true, Serving: true},
		Mounts: []Mount{{Record: records.Mount{Mount: volume.Mount{Directory: "/a"}}, Mounted: &host.Mounted{FS: volume.Ext4}, Claimed: true}},
	}
	for _, apply := range changes {
		apply(s)
	}
	for _, m := range s.Mounts {
		s.Record.Mounts = append(s.Record.Mounts, m.Record)
	}
	return s
}

func missing(s *State) { s.Mounts[0].Mounted = nil }
func leaving(s *State) { s.Mounts[0].Record.Leaving = true }
func once(s *State)    { s.Mounts[0].Record.Once = true }
func readOnly(s *State) {
	s.Mounts[0].Record.ReadOnly, s.Record.Presence.ReadOnlyForMounts = true, true
}
func covered(s *State)   { s.Mounts[0].Foreign = &host.Mounted{} }
func outage(s *State)    { s.Below.Serving = false }
func attaching(s *State) { s.Record.Phase = records.Attaching }
func checkDue(s *State)  { s.Memory.Check = RoutineCheck }
func toGrow(s *State)    { s.Record.Filesystem.Grow = true }
func failed(s *State)    { s.Memory.Failure = "its journal has aborted" }
func detaching(s *State) { s.Record.Phase, s.Intent.Goal = records.Detaching, layer.Down }
func shutdown(s *State)  { s.Intent.Goal = layer.Shutdown }

func refusedAsAnothers(s *State) {
	s.Steps[on(MakeMount, "/a")] = reconcile.Attempt{Last: reconcile.Failure{Err: errMountedElsewhere}}
}

func askedWith(options ...string) change {
	return func(s *State) {
		s.Requests = []Request{{ID: 1, Mount: volume.Mount{Directory: "/a", Options: options}, Recorded: true, Existed: true}}
	}
}

func on(op reconcile.Op, subject string) reconcile.Key {
	return reconcile.Key{Op: op, Subject: subject}
}

func TestPlan(t *testing.T) {
	type keys = []reconcile.Key
	mount, unmount := keys{on(MakeMount, "/a")}, keys{on(Unmount, "/a")}
	alsoWritable := func(s *State) {
		s.Mounts = append(s.Mounts, Mount{Record: records.Mount{Mount: volume.Mount{Directory: "/b"}}})
	}
	for name, c := range map[string]struct {
		state *State
		stage layer.Stage
		want  keys
	}{
		"a sound mount":                       {sound(), layer.Build, nil},
		"a missing one":                       {sound(missing), layer.Build, mount},
		"one in an outage":                    {sound(missing, outage), layer.Build, nil},
		"one whose attach lacks its paths":    {sound(missing, attaching), layer.Build, nil},
		"one whose attach has them":           {sound(missing, attaching, func(s *State) { s.Intent.InService = true }), layer.Build, mount},
		"one whose volume is about to go":     {sound(missing, func(s *State) { s.Intent.DetachCheck.Serial = 1 }), layer.Build, nil},
		"one that is not to be put back":      {sound(missing, once), layer.Build, keys{on(CheckMark, "")}},
		"one that another host had":           {sound(missing, refusedAsAnothers), layer.Build, nil},
		"that, when a caller asks":            {sound(missing, refusedAsAnothers, askedWith()), layer.Build, mount},
		"a read-only one":                     {sound(missing, readOnly), layer.Build, keys{on(SetReadOnly, "")}},
		"a read-only one and a writable one":  {sound(missing, readOnly, alsoWritable), layer.Build, keys{on(MakeMount, "/b"), on(MakeMount, "/a")}},
		"one that is leaving, in an outage":   {sound(leaving, outage), layer.Build, unmount},
		"one that a caller gives new options": {sound(askedWith("nodev")), layer.Build, keys{on(Remount, "1")}},
		"a routine check":                     {sound(checkDue), layer.Build, keys{on(CheckFS, "")}},
		"a resize":                            {sound(toGrow), layer.Build, keys{on(GrowFS, "")}},
		"one that the device has to follow":   {sound(toGrow, func(s *State) { s.Below.Growing = true }), layer.Build, nil},
		"one of a failed filesystem":          {sound(toGrow, checkDue, failed), layer.Build, nil},

		"a detach":                      {sound(detaching), layer.Remove, unmount},
		"a forced one, under a mount":   {sound(detaching, covered, func(s *State) { s.Record.Force = true }), layer.Remove, nil},
		"the end of a detach":           {sound(detaching, missing), layer.Tidy, keys{on(Tidy, "")}},
		"a shutdown":                    {sound(shutdown), layer.Remove, unmount},
		"one that has unmounted":        {sound(shutdown, missing), layer.Remove, keys{on(CheckMark, "")}},
		"one that has waited too long":  {sound(shutdown, func(s *State) { s.Memory.GivesUpAt = s.Now }), layer.Remove, nil},
		"the end of a shutdown":         {sound(shutdown, missing), layer.Tidy, nil},
		"a stop with a mount to repair": {sound(missing), layer.HandOver, nil},
	} {
		steps, _ := c.state.Plan(c.stage)
		var got keys
		for _, step := range steps {
			got = append(got, step.Key)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestJudge(t *testing.T) {
	var (
		blank      = host.Content{Blank: true}
		halfXFS    = host.Content{FS: volume.XFS, UUID: "ours", Unfinished: true}
		noPast     = records.Filesystem{}
		formatting = records.Filesystem{Type: volume.XFS, UUID: "ours", Formatting: true}
		format     = volume.Mount{Format: true}
	)
	for name, c := range map[string]struct {
		content host.Content
		history records.Filesystem
		mount   volume.Mount
		want    Judgement
		refusal volume.Kind
	}{
		"a blank disk":               {blank, noPast, format, Judgement{volume.Ext4, true}, ""},
		"one with no permission":     {blank, noPast, volume.Mount{}, Judgement{}, volume.Failed},
		"one for a read-only mount":  {blank, noPast, volume.Mount{Format: true, ReadOnly: true}, Judgement{}, volume.Failed},
		"one that held a filesystem": {blank, records.Filesystem{Type: volume.Ext4}, format, Judgement{}, volume.NotBlank},
		"other data":                 {host.Content{Other: "LVM"}, noPast, format, Judgement{}, volume.NotBlank},
		"a filesystem":               {host.Content{FS: volume.XFS}, noPast, format, Judgement{FS: volume.XFS}, ""},
		"one of another type":        {host.Content{FS: volume.XFS}, noPast, volume.Mount{FS: volume.Ext4}, Judgement{}, volume.NotBlank},
		"one larger than its disk":   {host.Content{FS: volume.XFS, Size: 101}, noPast, format, Judgement{}, volume.NotBlank},
		"lund's unfinished mkfs":     {halfXFS, formatting, format, Judgement{volume.XFS, true}, ""},
		"someone else's":             {halfXFS, noPast, format, Judgement{}, volume.NotBlank},
		"one that has replaced it":   {host.Content{FS: volume.XFS, UUID: "theirs", Unfinished: true}, formatting, format, Judgement{}, volume.NotBlank},
	} {
		got, err := Judge(c.content, c.history, c.mount, layer.Device{Size: 100})
		if volume.KindOf(err) != c.refusal || (err == nil && got != c.want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestCheckSoleWriter(t *testing.T) {
	readers := func(s *State) { s.Record.Presence.ReadersMark = "old" }
	for name, c := range map[string]struct {
		state *State
		mark  host.MountMark
		want  error
	}{
		"a clean filesystem":            {sound(missing), host.MountMark{ID: "old"}, nil},
		"this host's crash":             {sound(missing), host.MountMark{Mounted: true, ID: "ours"}, nil},
		"another host's mount":          {sound(missing), host.MountMark{Mounted: true, ID: "theirs"}, errMountedElsewhere},
		"joining this host's readers":   {sound(readers), host.MountMark{ID: "old"}, nil},
		"a mount that came and went":    {sound(readers), host.MountMark{ID: "new"}, errMountedSinceReading},
		"joining this host's own mount": {sound(), host.MountMark{Mounted: true, Here: true}, nil},
	} {
		err := c.state.CheckSoleWriter(c.mark)
		if !errors.Is(err, c.want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
