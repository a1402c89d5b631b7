package lab

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/lund-storage/lund/contrib/lab/wire"
)

// DefaultSize is a disk's size unless another is asked for.
const DefaultSize = 32 << 20

// DiskSpec describes a disk. The zero value is a good one.
type DiskSpec struct {
	Size   int64
	Serial string // 25 hexadecimal digits; disks with one serial have one WWID
	Sector int    // in bytes; 0 means 512
	Thin   bool   // it takes discards, which make holes in the backing file
	// Vendor and Model go together, and choose multipathd's built-in entry. Empty means LIO's own.
	Vendor, Model string
}

// Disk is storage in the array, which a target may serve as a LUN.
type Disk struct {
	WWID   string // as multipath spells it
	Serial string
	Size   int64
	File   string // the backing file, in the main guest

	scene         *Scene
	dir           string // LIO's backstore; empty for tgt
	sector        int
	thin          bool
	vendor, model string
}

// NewDisk makes a blank disk for [Target.Map].
func (s *Scene) NewDisk(spec DiskSpec) *Disk {
	s.t.Helper()
	d := s.newBackingFile(spec.Size)
	d.Serial = spec.Serial
	if d.Serial == "" {
		d.Serial = fmt.Sprintf("d15c%021x", s.lab.next())
	}
	d.WWID = "36001405" + d.Serial
	d.sector, d.thin = cmp.Or(spec.Sector, 512), spec.Thin
	d.vendor, d.model = spec.Vendor, spec.Model
	d.dir = fmt.Sprint(configfs, "/core/fileio_0/disk", s.lab.next())
	s.array.add(func() { s.Host.edit(remove(d.dir)) })
	d.createBackstore()
	return d
}

func (d *Disk) createBackstore() {
	d.scene.t.Helper()
	d.scene.Host.edit(
		mkdir(d.dir),
		write(d.dir+"/control", fmt.Sprintf("fd_dev_name=%s,fd_dev_size=%d", d.File, d.Size)),
		write(d.dir+"/wwn/vpd_unit_serial", d.Serial),
		write(d.dir+"/enable", 1),
		write(d.dir+"/attrib/block_size", d.sector),
	)
	if d.thin {
		d.scene.Host.edit(write(d.dir+"/attrib/emulate_tpu", 1))
	}
	if d.vendor != "" {
		d.scene.Host.edit(write(d.dir+"/wwn/vendor_id", d.vendor), write(d.dir+"/wwn/product_id", d.model))
	}
}

func (s *Scene) newBackingFile(size int64) *Disk {
	s.t.Helper()
	if size == 0 {
		size = DefaultSize
	}
	d := &Disk{scene: s, Size: size, File: fmt.Sprint("/srv/array/disk", s.lab.next())}
	s.array.add(func() { s.Host.edit(remove(d.File)) })
	s.Host.edit(write(d.File, ""), wire.Edit{Verb: wire.Truncate, Path: d.File, Size: size})
	return d
}

// Resize changes the size of a LIO disk. LIO does not tell the hosts.
func (d *Disk) Resize(size int64) {
	d.scene.t.Helper()
	if d.dir == "" {
		d.scene.t.Fatalf("tgt cannot resize a disk")
	}
	d.scene.Host.edit(
		wire.Edit{Verb: wire.Truncate, Path: d.File, Size: size},
		write(d.dir+"/control", fmt.Sprint("fd_dev_size=", size)),
	)
	d.Size = size
}

// Read returns bytes of the backing file.
func (d *Disk) Read(offset, length int64) string {
	d.scene.t.Helper()
	r := d.scene.Host.Run("dd", "if="+d.File, "iflag=skip_bytes,count_bytes", "bs=64K", fmt.Sprint("skip=", offset), fmt.Sprint("count=", length))
	if r.Code != 0 {
		d.scene.t.Fatalf("%v", r)
	}
	return r.Stdout
}

// Checksum returns a value that changes when the disk's content does.
func (d *Disk) Checksum() string {
	d.scene.t.Helper()
	return strings.Fields(d.scene.Host.Must("md5sum", d.File))[0]
}
