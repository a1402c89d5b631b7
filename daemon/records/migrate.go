package records

import "github.com/lund-storage/lund/daemon/fencing"

// migrate brings a record of an earlier format up to date, in memory. The next save writes it out.
func (r *Record) migrate() {
	if r.Format == 1 {
		r.migrateFrom1()
	}
}

// migrateFrom1 fills in what format 1 implied.
func (r *Record) migrateFrom1() {
	r.Format = 2
	if r.Presence.Key != 0 {
		r.OwnKeys = []fencing.Key{r.Presence.Key}
		r.Presence.ReplacedHolder = true
	}
}
