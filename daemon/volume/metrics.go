package volume

// Metrics counts what lund does. Its methods must not block.
type Metrics interface {
	Repaired(Part)
	LoginFailed(error)
	Fencing(FenceEvent)
}

// Part is a part of a volume that can need repair.
type Part string

// The parts.
const (
	SessionPart Part = "session"
	DiskPart    Part = "disk"
	MapPart     Part = "map"
	MountPart   Part = "mount"
)

// FenceEvent is something that this host did or suffered in a contest for a LUN.
type FenceEvent string

// The fence events.
const (
	Challenged FenceEvent = "challenged" // it asked whether the holder lives
	Refused    FenceEvent = "refused"    // the holder kept the LUN
	TookOver   FenceEvent = "took_over"  // it evicted the holder
	Evicted    FenceEvent = "evicted"    // another host took the LUN from it
)
