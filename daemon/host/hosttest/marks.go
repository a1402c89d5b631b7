package hosttest

// mountMarks is what the disks show of their last writable mounts. All machines on an array share it.
type mountMarks struct {
	mounted map[string]bool   // by WWID
	ids     map[string]string // by WWID
}

func newMountMarks() *mountMarks {
	return &mountMarks{mounted: map[string]bool{}, ids: map[string]string{}}
}
