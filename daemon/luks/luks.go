// Package luks opens, formats and re-keys LUKS disks with cryptsetup.
package luks

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/devmapper"
	"github.com/lund-storage/lund/daemon/directio"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/program"
	"github.com/lund-storage/lund/daemon/secrets"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// cryptsetup's exit statuses.
const (
	wrongPassphrase = 2
	nameTaken       = 5
)

// keyDerivation is for the keyslots that lund makes. cryptsetup's own choice is up to 1 GiB and 2 s, which 50 volumes would each need at boot.
var keyDerivation = []string{"--pbkdf=argon2id", "--pbkdf-memory=131072", "--iter-time=1000"}

// oneAtATime makes all cryptsetup processes of the host take turns at deriving a key, but not at reading their disks.
const oneAtATime = "--serialize-memory-hard-pbkdf"

// turnLimit is how long a command that lacks that option keeps the next one waiting. One that takes longer is waiting for its disk.
const turnLimit = 30 * time.Second

// Cryptsetup implements driver.Encryption.
type Cryptsetup struct {
	kernel blocking.Caller
	turns  blocking.Locks[struct{}]
}

var _ driver.Encryption = (*Cryptsetup)(nil)

// run gives cryptsetup the first passphrase as the one that opens the disk.
func run(ctx context.Context, passphrases []volume.Secret, args ...string) (string, error) {
	common := []string{"--batch-mode"}
	if len(passphrases) > 0 {
		common = append(common, "--key-file="+program.SecretPath(0))
	}
	command := program.Command{Name: "cryptsetup", Package: "cryptsetup-bin or cryptsetup", Args: slices.Concat(common, args), Secrets: passphrases}
	output, err := command.Run(ctx)
	if program.StatusOf(err) == wrongPassphrase {
		return "", volume.Errorf(volume.WrongPassphrase, "the passphrase opens none of the disk's keyslots")
	}
	return output, err
}

func (c *Cryptsetup) inTurn(ctx context.Context, work func() error) error {
	unlock, err := c.turns.Lock(ctx, struct{}{})
	if err != nil {
		return err
	}
	endTurn := sync.OnceFunc(unlock)
	defer endTurn()
	defer time.AfterFunc(turnLimit, endTurn).Stop()
	return work()
}

func (c *Cryptsetup) runInTurn(ctx context.Context, passphrases []volume.Secret, args ...string) error {
	return c.inTurn(ctx, func() error {
		_, err := run(ctx, passphrases, args...)
		return err
	})
}

// ReadPassphrase implements driver.Encryption.
func (*Cryptsetup) ReadPassphrase(path string) (volume.Secret, error) {
	text, err := secrets.ReadFile(path)
	if err != nil {
		return "", err
	}
	passphrase, err := volume.ParsePassphrase(string(text))
	if err != nil {
		return "", volume.Errorf(volume.InvalidArgs, "the passphrase in %s is refused: %w", volume.Quote(path), err)
	}
	return passphrase, nil
}

// ReadHeader implements driver.Encryption.
func (c *Cryptsetup) ReadHeader(ctx context.Context, device string) (*host.LUKSHeader, error) {
	return blocking.Call(ctx, &c.kernel, device, func() (*host.LUKSHeader, error) {
		disk, err := directio.Open("/dev/" + device)
		if err != nil {
			return nil, err
		}
		defer disk.Close()
		return HeaderOf(disk)
	})
}

// HeaderOf is ReadHeader for a disk that directio has opened.
func HeaderOf(disk *os.File) (*host.LUKSHeader, error) {
	return ParseHeader(func(length int64) ([]byte, error) { return directio.Read(disk, 0, length) })
}

// WriteHeader implements driver.Encryption. The decrypted device gets the LUN's own sector size, so that it takes the same I/O.
func (c *Cryptsetup) WriteHeader(ctx context.Context, device, uuid string, passphrase volume.Secret, mayWrite func() error) error {
	sector := sysfs.Text("/sys/class/block", device, "queue/logical_block_size")
	args := []string{"luksFormat", "--type=luks2", "--uuid=" + uuid, "--sector-size=" + sector, "--offset=32768", "/dev/" + device}
	return c.inTurn(ctx, func() error {
		err := mayWrite()
		if err == nil {
			_, err = run(ctx, []volume.Secret{passphrase}, slices.Concat(keyDerivation, args)...)
		}
		return err
	})
}

var unlockedKeyslot = regexp.MustCompile(`Key slot (\d+) unlocked`)

// Keyslot implements driver.Encryption.
func (*Cryptsetup) Keyslot(ctx context.Context, device string, passphrase volume.Secret) (int, error) {
	output, err := run(ctx, []volume.Secret{passphrase}, "open", "--test-passphrase", "--verbose", "--disable-external-tokens", oneAtATime, "/dev/"+device)
	if err != nil {
		return 0, err
	}
	match := unlockedKeyslot.FindStringSubmatch(output)
	if match == nil {
		return 0, errors.New("cryptsetup did not say which keyslot the passphrase opens")
	}
	return strconv.Atoi(match[1])
}

// AddKeyslot implements driver.Encryption.
func (c *Cryptsetup) AddKeyslot(ctx context.Context, device string, existing, added volume.Secret) error {
	header, err := c.ReadHeader(ctx, device)
	if err != nil {
		return err
	}
	args := []string{"luksAddKey", "/dev/" + device, program.SecretPath(1)}
	if header != nil && header.Version == 2 { // version 1 knows only PBKDF2
		args = slices.Concat(keyDerivation, args)
	}
	return c.runInTurn(ctx, []volume.Secret{existing, added}, args...)
}

// RemoveKeyslot implements driver.Encryption.
func (c *Cryptsetup) RemoveKeyslot(ctx context.Context, device string, keyslot int, remaining volume.Secret) error {
	return c.runInTurn(ctx, []volume.Secret{remaining}, "luksKillSlot", "/dev/"+device, strconv.Itoa(keyslot))
}

// mappingName has the volume's name in it, for lsblk. That is shortened and made plain if it has to be.
func mappingName(name string) string {
	const longest = 48
	fileName := volume.FileName(name)
	if len(fileName) > longest || !sysfs.PlainWord(fileName) {
		plain := strings.NewReplacer("%", "_", "+", "_").Replace(fileName)
		fileName = fmt.Sprintf("%.*s:%.8x", longest, plain, sha256.Sum256([]byte(name)))
	}
	return devmapper.MappingPrefix + fileName
}

// Mapping implements driver.Encryption. It goes by the UUID, since a device of the same name may be another disk's.
func (*Cryptsetup) Mapping(name string, header host.LUKSHeader) (*host.Mapping, error) {
	uuid := fmt.Sprintf("CRYPT-LUKS%d-%s-%s", header.Version, strings.ReplaceAll(header.UUID, "-", ""), mappingName(name))
	device, err := devmapper.System.Status(uuid)
	if sysfs.Gone(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("cannot look at the decrypted device: %w", err)
	}
	dir := "/sys/class/block/" + device.KernelName()
	mapping := &host.Mapping{
		UUID:      uuid,
		Device:    device.KernelName(),
		Instance:  sysfs.Inode(dir),
		Size:      device.Sectors * sysfs.SectorSize,
		ReadOnly:  device.ReadOnly || sysfs.Number(dir, "ro") != 0,
		Suspended: device.Suspended,
		Failed:    device.Type == "error",
	}
	below, _ := sysfs.List(dir, "slaves")
	// A deleted disk stays among the slaves, but its successor of the same name does not have this holder.
	if device.Type != "" && len(below) == 1 && sysfs.Inode("/sys/class/block", below[0], "holders", mapping.Device) != 0 {
		mapping.On = below[0]
	}
	return mapping, nil
}

// Unlock implements driver.Encryption. The key goes in the device's table and not in the kernel's keyring,
// from where GrowMapping could take it only with the passphrase.
func (*Cryptsetup) Unlock(ctx context.Context, name, device string, passphrase volume.Secret, readOnly bool) error {
	args := []string{"open", "--disable-keyring", "--disable-external-tokens", oneAtATime, "/dev/" + device, mappingName(name)}
	if readOnly {
		args = append(args, "--readonly")
	}
	_, err := run(ctx, []volume.Secret{passphrase}, args...)
	if program.StatusOf(err) == nameTaken {
		return volume.Errorf(volume.Busy, "something else has the disk open, or /dev/mapper/%s is still open since a forced detach: %w", mappingName(name), err)
	}
	return err
}

// GrowMapping implements driver.Encryption.
func (*Cryptsetup) GrowMapping(ctx context.Context, name string) error {
	_, err := run(ctx, nil, "resize", "--disable-keyring", mappingName(name))
	return err
}
