package client

import (
	"context"
	"time"
)

// Takeover says whether an exclusive attach may evict the LUN's holder.
type Takeover string

// The ways to take over.
const (
	TakeoverNever  Takeover = "never"
	TakeoverIfDead Takeover = "if-dead" // if the holder does not defend it
	TakeoverForce  Takeover = "force"   // without asking the holder
)

// Connection says how to reach a LUN without attaching it. Its fields are as in AttachOptions.
type Connection struct {
	WWID          string
	CHAP          *CHAP
	DiscoveryCHAP *CHAP
	Discover      bool
	Interfaces    []string
	InitiatorName string
	ExtraPaths    []ExtraPath
}

// Disk is a LUN that need not be a volume of this host.
type Disk struct {
	Target  string
	Portals []string
	LUN     uint64
	Connection
}

// FenceOptions are the options of Fence.
type FenceOptions struct {
	ExpectedHolder string // the HostID of the only host that may be evicted; empty accepts any
	Force          bool   // do not ask the holder
	Timeout        *time.Duration
}

// ReleaseOptions are the options of Release.
type ReleaseOptions struct {
	Timeout *time.Duration
}

// QualifyOptions are the options of Qualify.
type QualifyOptions struct {
	Timeout *time.Duration
}

// Verdict is the result of one check of an array.
type Verdict string

// The verdicts.
const (
	VerdictPassed  Verdict = "passed"
	VerdictFailed  Verdict = "failed"
	VerdictSkipped Verdict = "skipped"
)

// Finding is one check of an array.
type Finding struct {
	Check   string // a stable name
	Verdict Verdict
	Detail  string // for a person
}

// Fence evicts a dead holder without attaching. It challenges every disk before it takes any.
func (c *Client) Fence(ctx context.Context, disks []Disk, options FenceOptions) error {
	rows := make([]dict, len(disks))
	for i, disk := range disks {
		rows[i] = dict{}
		rows[i].put("target", disk.Target, true)
		rows[i].put("portals", disk.Portals, true)
		rows[i].put("lun", disk.LUN, true)
		rows[i].connection(disk.Connection)
	}
	d := dict{}
	d.put("expected_holder", options.ExpectedHolder, options.ExpectedHolder != "")
	d.put("force", true, options.Force)
	d.duration("timeout", options.Timeout)
	return c.manager(ctx, "Fence", []any{rows, d})
}

// Release frees a parked reservation, so that other software can write to the disk.
func (c *Client) Release(ctx context.Context, disk Disk, options ReleaseOptions) error {
	return c.manager(ctx, "Release", disk.args(options.Timeout))
}

// Qualify tests whether an array can fence. It reserves and writes to the disk, which nothing
// else may use. A failed check is a finding, not an error.
func (c *Client) Qualify(ctx context.Context, disk Disk, options QualifyOptions) ([]Finding, error) {
	var rows []dict
	if err := c.manager(ctx, "Qualify", disk.args(options.Timeout), &rows); err != nil {
		return nil, err
	}
	findings := make([]Finding, len(rows))
	for i, row := range rows {
		findings[i] = Finding{field[string](row, "check"), Verdict(field[string](row, "verdict")), field[string](row, "detail")}
	}
	return findings, nil
}

func (disk Disk) args(timeout *time.Duration) []any {
	d := dict{}
	d.connection(disk.Connection)
	d.duration("timeout", timeout)
	return []any{disk.Target, disk.Portals, disk.LUN, d}
}
