package scsi

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lund-storage/lund/daemon/sysfs"
)

var anotherPage = page(entry(0x03, strings.Repeat("\x61", 16)))

// writtenPath is a path of a map that has taken some writes.
type writtenPath struct {
	*machine
	dir                string
	sectors, discarded int
}

func (p *writtenPath) write(sectors int) {
	p.sectors += sectors
	p.Put("class/block/sdb", files{"stat": fmt.Sprintf("0 0 0 0 1 0 %d 0 0 0 0 1 0 %d 0\n", p.sectors, p.discarded)})
}

func (p *writtenPath) lookWhile(state string) {
	p.Put(p.dir, files{"state": state})
	p.disk(1)
	p.Put(p.dir, files{"state": "running"})
}

func (p *writtenPath) answer(identification []byte) {
	p.t.Helper()
	p.open = func(string) (device, error) { return &fakeTarget{page: identification}, nil }
	_, err := p.Identify(p.t.Context(), p.disk(1))
	if err != nil {
		p.t.Fatal(err)
	}
}

// writingTarget has a sector written while it reads its capacity.
type writingTarget struct {
	*fakeTarget
	path *writtenPath
}

func (w writingTarget) command(cdb []byte, size int) ([]byte, error) {
	const readCapacity16 = 0x9e
	if cdb[0] == readCapacity16 {
		w.path.write(1)
	}
	return w.fakeTarget.command(cdb, size)
}

func TestOnlyWritesSinceAPathWasKnownToBeRightCountAsMisdirected(t *testing.T) {
	for name, c := range map[string]struct {
		story   func(*writtenPath)
		sectors uint64
	}{
		"the right disk": {func(*writtenPath) {}, 0},
		"a swap":         {func(p *writtenPath) { p.answer(anotherPage) }, 3},
		"a swap of an idle disk": {func(p *writtenPath) {
			p.answer(page(naa6))
			p.answer(anotherPage)
		}, 0},
		"a discard": {func(p *writtenPath) {
			p.discarded = 50
			p.write(0)
			p.answer(anotherPage)
		}, 53},
		"a write during the last good answer": {func(p *writtenPath) {
			p.open = func(string) (device, error) { return writingTarget{&fakeTarget{page: page(naa6)}, p}, nil }
			_, _ = p.Identify(p.t.Context(), p.disk(1)) // the count shows a failure
			p.answer(anotherPage)
		}, 1},
		"a swap in an outage": {func(p *writtenPath) {
			p.lookWhile("transport-offline")
			p.answer(anotherPage)
		}, 0},
		"an outage after the swap was found": {func(p *writtenPath) {
			p.answer(anotherPage)
			p.write(1)
			p.lookWhile("transport-offline")
		}, 4},
		"a swap that a rescan has found": {func(p *writtenPath) {
			p.lookWhile("offline")
			p.Put(p.dir, files{"vpd_pg83": string(anotherPage)})
			p.answer(anotherPage)
		}, 3},
		"a swap that only a rescan has found": {func(p *writtenPath) { p.Put(p.dir, files{"vpd_pg83": string(anotherPage)}) }, 3},
		"a swap that an earlier process has found": {func(p *writtenPath) {
			p.known.forget(session.ID, 1)
			p.lookWhile("offline")
			p.answer(anotherPage)
		}, 0},
		"a rescan before this process began": {func(p *writtenPath) {
			p.known.forget(session.ID, 1)
			p.Put(p.dir, files{"vpd_pg83": string(anotherPage)})
		}, 103},
		"a swap that no earlier process has found": {func(p *writtenPath) {
			p.known.forget(session.ID, 1)
			p.answer(anotherPage)
		}, 103},
	} {
		p := &writtenPath{machine: newMachine(t)}
		p.dir, _ = p.addSettled(1, "sdb")
		p.write(100)
		p.answer(page(naa6))
		p.write(3)

		c.story(p)

		if got := p.disk(1).MisdirectedBytes; got != c.sectors*sysfs.SectorSize {
			t.Errorf("after %s, %d bytes count, want %d sectors", name, got, c.sectors)
		}
	}
}
