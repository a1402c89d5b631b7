package scsi

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

const plain300, flat300 = 300, 300 + FlatLUN

// serve plays the kernel for a target that answers at some addresses, and lists others.
func (m *machine) serve(target *fakeTarget, answering ...int) {
	m.open = func(string) (device, error) { return target, nil }
	m.write = func(value string, _ ...string) error {
		var address int
		_, err := fmt.Sscanf(value, "0 0 %d", &address)
		if err != nil || !slices.Contains(answering, address) {
			return err
		}
		dir := m.add(address, 0, fmt.Sprint("sd", address))
		disk, _ := m.Disk(session, 300)
		if disk != nil {
			m.t.Errorf("the disk at %d is shown before it is checked", address)
		}
		go func() {
			if blocking.Until(m.t.Context(), time.Minute, func() bool { return sysfs.Text(m.Root, dir, "delete") == "1" }) {
				m.Remove(dir)
			}
		}()
		return nil
	}
}

func TestScanOfAHighLUNKeepsOnlyAListedAddress(t *testing.T) {
	longList := make([]uint64, 2000)
	longList[len(longList)-1] = plain300
	for name, c := range map[string]struct {
		answering []int
		target    fakeTarget
		knownWWID string
		want      string // the disk's name
		unlisted  bool
		kind      volume.Kind
	}{
		"peripheral addresses": {answering: []int{plain300}, target: fakeTarget{listed: []uint64{0, plain300}}, want: "sd300"},
		"flat addresses":       {answering: []int{flat300}, target: fakeTarget{listed: []uint64{flat300}}, want: "sd16684"},
		"LUN 44 answers too":   {answering: []int{plain300, flat300}, target: fakeTarget{listed: []uint64{44, flat300}}, want: "sd16684"},
		"only LUN 44 answers":  {answering: []int{plain300}, target: fakeTarget{listed: []uint64{44}}, kind: volume.NoSuchLun},
		"a long list":          {answering: []int{plain300}, target: fakeTarget{listed: longList}, want: "sd300"},
		"pinned to LUN 44": {
			answering: []int{plain300, flat300}, target: fakeTarget{listed: []uint64{44, flat300}}, knownWWID: wwid, want: "sd300", unlisted: true,
		},
		"no list": {answering: []int{plain300}, target: fakeTarget{refuse: map[byte]error{reportLUNs: errors.New("refused")}}, kind: volume.Failed},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := newMachine(t)
				c.target.page = page(naa6)
				m.serve(&c.target, c.answering...)

				err := m.Scan(t.Context(), session, 300, c.knownWWID)

				if c.want == "" {
					left, _ := m.HasDisks(session)
					if err == nil || volume.KindOf(err) != c.kind || left {
						t.Fatalf("got %v, and a disk is left: %t", err, left)
					}
					return
				}
				disk := m.disk(300)
				identity, identifyErr := m.Identify(t.Context(), disk)
				if err != nil || identifyErr != nil || disk.Name != c.want || identity.Unlisted != c.unlisted {
					t.Errorf("got %s and %+v; errors: %v, %v", disk.Name, identity, err, identifyErr)
				}
			})
		})
	}
}
