// Package job holds what the benchmarks and the contender in the guest say to each other, as JSON.
package job

import "time"

// Contender is one way to attach a volume.
type Contender string

// The contenders.
const (
	Lund       Contender = "lund"
	Exclusive  Contender = "lund-exclusive"
	Persistent Contender = "lund-persistent"
	Gobrick    Contender = "gobrick"
	OSBrick    Contender = "os-brick"
	// Bare is the least that open-iscsi and multipathd need. It checks nothing and records nothing.
	Bare Contender = "bare"
)

// Volume is a LUN to attach.
type Volume struct {
	Name, Target string
	Portals      []string
	LUN          int
}

// Job is one turn of one contender.
type Job struct {
	Who     Contender
	Volumes []Volume
	AtOnce  bool   // or else one after another
	Paths   int    // an attach has not ended until its map uses this many
	Raise   string // a network device to set up afterwards, which must add a path to the first volume
	Detach  bool   // or else all stay attached
}

// Result is how long a job's parts took. An attach runs from the call until the device has served a read.
type Result struct {
	Devices  []string
	Attaches []time.Duration
	All      time.Duration
	Raise    time.Duration
	Detaches []time.Duration
}
