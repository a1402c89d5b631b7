package client

import "context"

// LUN is a disk that a target offers to this initiator.
type LUN struct {
	LUN           uint64
	Size          uint64 // bytes
	WWID          string
	Vendor, Model string
	Content       string // such as "blank", "ext4", "luks", "lvm" or "partitions"; empty if it cannot be read
	Holder        string // of its persistent reservation, for a person; empty if it has none
	Parked        bool   // that reservation is one that lund has left for the next exclusive attach
	Volume        string // that has it on this host
	Problem       string // why any of the above is unknown
}

// LUNs describes the disks of a target, through the first of its portals that answers. It writes nothing,
// and leaves nothing behind. Here options.CHAP is for the login to the target.
func (c *Client) LUNs(ctx context.Context, target Target, options DiscoverOptions) ([]LUN, error) {
	chap := options.CHAP
	options.CHAP = nil
	encoded := options.encode()
	encoded.chap("", chap)
	var rows []dict
	err := c.manager(ctx, "ListLuns", []any{target.Name, target.Portals, encoded}, &rows)
	luns := make([]LUN, len(rows))
	for i, row := range rows {
		luns[i] = LUN{
			LUN: field[uint64](row, "lun"), Size: field[uint64](row, "size"), WWID: field[string](row, "wwid"),
			Vendor: field[string](row, "vendor"), Model: field[string](row, "model"), Content: field[string](row, "content"),
			Parked: field[bool](row, "parked"),
			Holder: field[string](row, "holder"), Volume: field[string](row, "volume"), Problem: field[string](row, "problem"),
		}
	}
	return luns, err
}
