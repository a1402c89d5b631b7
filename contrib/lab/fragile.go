package lab

import (
	"fmt"
	"path"
)

// FragileDisk is a disk whose medium can fail while the target goes on answering for it. It cannot be resized.
type FragileDisk struct {
	*Disk

	name, loop string
}

// NewFragileDisk makes a blank disk, in working order, for [Target.Map].
func (s *Scene) NewFragileDisk() *FragileDisk {
	s.t.Helper()
	d := &FragileDisk{Disk: s.newBackingFile(0)}
	d.name = "array-" + path.Base(d.File)
	d.loop = s.Host.Must("losetup", "--find", "--show", d.File)
	s.array.add(func() { s.Host.Must("losetup", "--detach", d.loop) })
	s.Host.Must("dmsetup", "create", d.name, "--table", d.table("linear "+d.loop+" 0"))
	s.array.add(func() { s.Host.Must("dmsetup", "remove", "--retry", d.name) })

	d.Serial = fmt.Sprintf("d15c%021x", s.lab.next())
	d.WWID = "36001405" + d.Serial
	d.dir = fmt.Sprint(configfs, "/core/iblock_0/disk", s.lab.next())
	s.array.add(func() { s.Host.edit(remove(d.dir)) })
	s.Host.Must("modprobe", "target_core_iblock")
	s.Host.edit(
		mkdir(d.dir),
		write(d.dir+"/control", "udev_path=/dev/mapper/"+d.name),
		write(d.dir+"/wwn/vpd_unit_serial", d.Serial),
		write(d.dir+"/enable", 1),
	)
	return d
}

// Break fails every read and write. Logins, INQUIRY and TEST UNIT READY still succeed.
func (d *FragileDisk) Break() {
	d.scene.t.Helper()
	d.scene.faults.add(d.Mend)
	d.load("error")
}

// Mend undoes Break.
func (d *FragileDisk) Mend() {
	d.scene.t.Helper()
	d.load("linear " + d.loop + " 0")
}

func (d *FragileDisk) table(target string) string { return fmt.Sprint("0 ", d.Size/512, " ", target) }

func (d *FragileDisk) load(target string) {
	d.scene.t.Helper()
	d.scene.Host.Shell(`dmsetup reload "$1" --table "$2"; dmsetup resume "$1"`, d.name, d.table(target))
}
