package scsi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// device takes SCSI commands.
type device interface {
	// command returns up to size bytes. Its error is a sense, or host.ErrConflict, if the target
	// refused the command.
	command(cdb []byte, size int) ([]byte, error)
	// send is command for one that carries data to the target.
	send(cdb, data []byte) error
	close()
}

// timedDevice notes its quickest command, which is the one that has waited least behind other I/O.
type timedDevice struct {
	device
	quickest time.Duration
}

func (d *timedDevice) command(cdb []byte, size int) ([]byte, error) {
	began := time.Now()
	data, err := d.device.command(cdb, size)
	took := time.Since(began)
	if d.quickest == 0 || took < d.quickest {
		d.quickest = took
	}
	return data, err
}

// sense is a target's reason for refusing a command.
type sense struct{ key, code, qualifier byte }

const (
	keyRecovered      = 0x1
	keyNotReady       = 0x2
	keyIllegalRequest = 0x5
	keyUnitAttention  = 0x6
)

func (s sense) Error() string {
	what := "refused a command"
	if s.key == keyNotReady {
		what = "says that the disk is not ready"
	}
	return fmt.Sprintf("the target %s (sense %x/%02x/%02x); check the LUN on the array", what, s.key, s.code, s.qualifier)
}

func parseSense(data []byte) sense {
	switch {
	case len(data) >= 4 && data[0]&0x7e == 0x72: // descriptor format
		return sense{data[1] & 0xf, data[2], data[3]}
	case len(data) >= 14:
		return sense{data[2] & 0xf, data[12], data[13]}
	case len(data) >= 3:
		return sense{key: data[2] & 0xf}
	}
	return sense{}
}

func senseOf(err error) (s sense) {
	errors.As(err, &s)
	return s
}

// standby reports whether err names one of ALUA's transitioning, standby and unavailable states.
func standby(err error) bool {
	s := senseOf(err)
	return s.key == keyNotReady && s.code == 0x04 && s.qualifier >= 0x0a && s.qualifier <= 0x0c
}

var (
	errGone     = volume.Errorf(volume.Unreachable, "the disk has gone")
	errShut     = volume.Errorf(volume.Unreachable, "the disk is offline or has gone")
	errNameless = volume.Errorf(volume.Unsupported,
		"the disk has no unique identifier (VPD page 0x83), so it cannot be told from others; give it one on the target")
)

// Identify implements driver.Disks.
func (d *Disks) Identify(ctx context.Context, disk host.Disk) (host.Identity, error) {
	return onDisk(ctx, d, fmt.Sprint("identify", disk.Instance), disk, func(dev device) (host.Identity, error) {
		timed, written := &timedDevice{device: dev}, d.bytesWritten(disk)
		identity, err := identify(timed, disk)
		identity.RoundTrip = timed.quickest
		if err == nil {
			d.noteIdentity(disk, identity, written)
		}
		if err != nil || disk.LUN <= volume.MaxPeripheralLUN {
			return identity, err
		}
		_, address := d.locateAddress(disk)
		listed, err := listsAddress(dev, address)
		identity.Unlisted = !listed
		return identity, err
	})
}

// HasWWID implements driver.Disks.
func (d *Disks) HasWWID(ctx context.Context, disk host.Disk, wwid string) bool {
	has, _ := onDisk(ctx, d, fmt.Sprint("identify", disk.Instance), disk, func(dev device) (bool, error) { return hasWWID(dev, wwid), nil })
	return has
}

// showsDisk reports whether an identification page is that of a connected disk with this WWID.
// The page's first byte is that of the standard INQUIRY data.
func showsDisk(page []byte, wwid string) bool {
	return wwid != "" && parseWWID(page) == wwid && page[0] == 0
}

func hasWWID(dev device, wwid string) bool {
	// LIO keeps a unit attention for each LUN, and INQUIRY leaves it there. Each would be reported by itself later.
	err := testUnitReady(dev)
	if volume.KindOf(err) == volume.Unreachable {
		return false
	}
	page, err := readIdentification(dev)
	return err == nil && showsDisk(page, wwid)
}

// onDisk opens this very disk for commands, in turn with other calls that have the same key.
func onDisk[T any](ctx context.Context, d *Disks, key string, disk host.Disk, use func(device) (T, error)) (none T, _ error) {
	if disk.Name == "" {
		return none, errors.New("the kernel is still probing the disk")
	}
	return blocking.Call(ctx, &d.kernel, key, func() (value T, _ error) {
		// Commands would wait for a session that is down. The kernel then blocks its disks.
		if !d.known.isRunning(disk) && !sysfs.SessionUp(d.sys, disk.Session) {
			return value, errDown
		}
		dev, err := d.openWhenMade(ctx, disk)
		if err != nil {
			return value, err
		}
		defer dev.close()
		// Checked after the open, which keeps the name from passing to another disk.
		if !d.known.isRunning(disk) && d.locate(disk) == "" {
			return value, errGone
		}
		value, err = use(dev)
		if s := senseOf(err); s.key == keyIllegalRequest && s.code == 0x25 { // logical unit not supported
			err = errNoLUN
		}
		return value, err
	})
}

// openWhenMade waits out the moment in which sysfs names a new disk that cannot be opened yet.
// No event marks its end, and a failure would count against a sound path.
func (d *Disks) openWhenMade(ctx context.Context, disk host.Disk) (dev device, err error) {
	const patience = 3 * time.Second
	blocking.Until(ctx, patience, func() bool {
		dev, err = d.open(disk.Name)
		return !errors.Is(err, errShut) || !d.inState(disk, "running")
	})
	return dev, err
}

// isConnected returns errNoLUN if the LUN is no disk. A port that is unavailable may call its disks "not connected".
func isConnected(dev device) (bool, error) {
	const inquiry, standardSize, notConnected = 0x12, 36, 0x20
	data, err := ask(dev, []byte{inquiry, 0, 0, 0, standardSize, 0}, standardSize)
	switch {
	case err != nil:
		return false, err
	case len(data) == 0:
		return false, errors.New("the target sent no INQUIRY data")
	case data[0] != 0 && data[0] != notConnected:
		return false, errNoLUN
	}
	return data[0] == 0, nil
}

func identify(dev device, known host.Disk) (identity host.Identity, err error) {
	page, pageErr := readIdentification(dev)
	gotNoAnswer := pageErr != nil && senseOf(pageErr) == (sense{}) && !errors.Is(pageErr, host.ErrConflict)
	if gotNoAnswer {
		return host.Identity{}, pageErr // a second command would only wait as long again
	}
	identity.WWID = parseWWID(page)
	connected := showsDisk(page, known.WWID)
	if !connected {
		connected, err = isConnected(dev)
	}
	if err != nil {
		return host.Identity{}, err
	}

	err = testUnitReady(dev)
	identity.Standby = standby(err)
	switch {
	case identity.Standby:
	case !connected:
		return host.Identity{}, errNoLUN
	case err != nil && !errors.Is(err, host.ErrConflict):
		return host.Identity{}, err
	}

	if identity.WWID == "" {
		return host.Identity{}, cmp.Or(pageErr, errNameless)
	}
	identity.Size, err = readCapacity(dev)
	switch {
	case err == nil:
	case standby(err), identity.Standby && senseOf(err) != sense{}:
		identity.Standby = true
	case errors.Is(err, host.ErrConflict):
		identity.Size = known.Size
	default:
		return host.Identity{}, err
	}
	return identity, nil
}

func testUnitReady(dev device) error {
	_, err := ask(dev, make([]byte, 6), 0)
	return err
}

func ask(dev device, cdb []byte, size int) (data []byte, _ error) {
	err := insist(func() (err error) {
		data, err = dev.command(cdb, size)
		return err
	})
	return data, err
}

func tell(dev device, cdb, data []byte) error {
	return insist(func() error { return dev.send(cdb, data) })
}

// insist repeats a command past unit attentions, of which a target may have several queued.
// A command that gets one has not been carried out.
func insist(command func() error) (err error) {
	for range 10 {
		err = command()
		if senseOf(err).key != keyUnitAttention {
			break
		}
	}
	return err
}

// readIdentification returns no page, and no error, for a target that has none.
func readIdentification(dev device) ([]byte, error) {
	read := func(size int) ([]byte, error) {
		return ask(dev, []byte{0x12, 1, identificationPage, byte(size >> 8), byte(size), 0}, size)
	}
	// Old targets read only the low byte of the size, so ask for more only if there is more.
	const short = 252
	page, err := read(short)
	if err == nil && len(page) >= 4 {
		if size := 4 + int(be.Uint16(page[2:])); size > short {
			page, err = read(min(size, 0xffff))
		}
	}
	if s := senseOf(err); s.key == keyIllegalRequest && s.code == 0x24 { // no such page
		return nil, nil
	}
	return page, err
}

func readCapacity(dev device) (uint64, error) {
	data, err := ask(dev, []byte{0x9e, 0x10, 13: 32, 15: 0}, 32) // READ CAPACITY (16)
	if err == nil && len(data) >= 12 {
		return (be.Uint64(data) + 1) * uint64(be.Uint32(data[8:])), nil
	}
	if err != nil && senseOf(err).key != keyIllegalRequest {
		return 0, err
	}
	data, err = ask(dev, []byte{0x25, 9: 0}, 8) // READ CAPACITY (10)
	if err != nil {
		return 0, err
	}
	if len(data) < 8 {
		return 0, errors.New("the target did not state the disk's size")
	}
	return (uint64(be.Uint32(data)) + 1) * uint64(be.Uint32(data[4:])), nil
}
