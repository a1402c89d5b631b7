package lab

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/lund-storage/lund/contrib/lab/wire"
)

// Key is a reservation key.
type Key uint64

func (k Key) String() string { return fmt.Sprintf("0x%016x", uint64(k)) }

// Reservation is a disk's persistent reservation, as the target sees it.
type Reservation struct {
	Holder Key   // zero if the disk is not reserved
	Keys   []Key // one for each registration, sorted
	// Generation rises with every registration and preemption, so it shows even one that was undone.
	Generation string
}

// Reservation reads a LIO disk's reservation. While it changes hands, the parts may be from different moments.
func (d *Disk) Reservation() Reservation {
	t := d.scene.t
	t.Helper()
	if d.dir == "" {
		t.Fatalf("tgt does not show its reservations")
	}
	files := d.scene.Host.Glob(d.dir+"/pr/res_holder", d.dir+"/pr/res_pr_registered_i_pts", d.dir+"/pr/res_pr_generation")
	if len(files) != 3 {
		t.Fatalf("%s: LIO shows only %+v", d.WWID, files)
	}
	r, err := parseReservation(files[0].Data, files[1].Data)
	if err != nil {
		t.Fatalf("%s: %v", d.WWID, err)
	}
	r.Generation = strings.TrimSpace(files[2].Data)
	return r
}

var registrationPattern = regexp.MustCompile(`Node: (\S+) Key: 0x([0-9a-f]{16}) `)

// parseReservation finds the holder's key by its initiator port, which is all that LIO says of it.
func parseReservation(holder, registrations string) (Reservation, error) {
	var r Reservation
	_, port, _ := strings.Cut(strings.TrimSpace(holder), "Initiator: ")
	heading, list, _ := strings.Cut(registrations, "\n")
	if heading != "SPC-3 PR Registrations:" {
		return r, fmt.Errorf("cannot read the registrations %q", registrations)
	}
	for line := range strings.Lines(strings.TrimPrefix(list, "None\n")) {
		match := registrationPattern.FindStringSubmatch(line)
		if match == nil {
			return r, fmt.Errorf("cannot read the registration %q", line)
		}
		key, _ := strconv.ParseUint(match[2], 16, 64) // the pattern has checked it
		r.Keys = append(r.Keys, Key(key))
		if match[1] == port {
			r.Holder = Key(key)
		}
	}
	slices.Sort(r.Keys)
	return r, nil
}

var savedPattern = regexp.MustCompile(`(?s)PR_REG_START: \d+\n(.*?)PR_REG_END:`)

// savedRegistrations returns the edits that hand a new backstore what LIO has saved. LIO never reads its file itself.
func (d *Disk) savedRegistrations() (edits []wire.Edit) {
	d.scene.t.Helper()
	for _, f := range d.scene.Host.Glob("/etc/target/pr/aptpl_" + d.Serial) {
		for _, entry := range savedPattern.FindAllStringSubmatch(f.Data, -1) {
			edits = append(edits, write(d.dir+"/pr/res_aptpl_metadata", strings.Join(strings.Fields(entry[1]), ",")))
		}
	}
	return edits
}
