package records

import (
	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/volume"
)

// format1 is a record of format 1, which had the fields of LUN at its top level.
type format1 struct {
	Record
	WWID       string          `json:"wwid"`
	Size       uint64          `json:"size"`
	Mapped     bool            `json:"mapped"`
	Discovered []volume.Portal `json:"discovered"`
	Fenced     string          `json:"fenced"`
}

// migrate brings the record up to date in memory. The next save writes it out.
func (old format1) migrate() Record {
	r := old.Record
	r.Format = 2
	r.LUN = LUN{WWID: old.WWID, Size: old.Size, Mapped: old.Mapped, Discovered: old.Discovered, Fenced: old.Fenced}
	if r.Presence.Key != 0 {
		r.LUN.OwnKeys = []fencing.Key{r.Presence.Key}
		r.Presence.ReplacedHolder = true
	}
	return r
}
