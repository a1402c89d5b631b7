package volume

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
)

// The filesystems that lund makes and mounts.
const (
	Ext4  = "ext4"
	XFS   = "xfs"
	Btrfs = "btrfs"
)

// Filesystems lists them.
var Filesystems = []string{Ext4, XFS, Btrfs}

// MaxMounts is how many mounts one volume may have.
const MaxMounts = 1024

// The CSI driver gives its volumes the label DriverLabel with the value CSIDriver.
const (
	DriverLabel = "driver"
	CSIDriver   = "iscsi.lund.org"
)

// Mount is one place where a caller wants a volume. The JSON names are part of the record format.
type Mount struct {
	Directory string   `json:"directory"`
	FS        string   `json:"fs,omitempty"`     // empty accepts any, and formats as ext4
	Format    bool     `json:"format,omitempty"` // if the disk is blank
	ReadOnly  bool     `json:"read_only,omitempty"`
	Options   []string `json:"options,omitempty"`  // one each, as SplitOptions gives them
	Block     bool     `json:"block,omitempty"`    // bind the device to a file; no filesystem
	NonEmpty  bool     `json:"nonempty,omitempty"` // it may hide what the directory holds
	Once      bool     `json:"once,omitempty"`     // lund does not put it back

	// AssumeUnmounted mounts a filesystem although its disk shows a mount by another host.
	// It is for one call only, so that no crash or reboot repeats it.
	AssumeUnmounted bool `json:"-"`
	// KeepExisting leaves the options of a filesystem that is mounted already as they are. It too is for one call.
	KeepExisting bool `json:"-"`
}

// Unmount holds the options of an unmount.
type Unmount struct {
	Force   bool // take it out of the tree although it is in use
	Timeout time.Duration
}

// MountState is how one mount is.
type MountState string

// The states of a mount.
const (
	Mounting     MountState = "mounting"
	Mounted      MountState = "mounted"
	Unmounting   MountState = "unmounting"
	MountFailed  MountState = "failed"  // it cannot be made, or its filesystem has died
	MountDormant MountState = "dormant" // from before a reboot, and not asked for since
)

// MountStatus is one mount as it was last seen.
type MountStatus struct {
	Directory string
	FS        string // empty for a block mount, or until it is known
	ReadOnly  bool
	Block     bool
	Options   []string
	State     MountState
	LastError string
}

// SplitOptions splits mount options at the commas that are outside double quotes.
func SplitOptions(texts ...string) []string {
	var options []string
	for _, text := range texts {
		quoted := false
		for _, option := range strings.FieldsFunc(text, func(r rune) bool {
			quoted = quoted != (r == '"')
			return r == ',' && !quoted
		}) {
			option = strings.TrimSpace(option)
			if option != "" {
				options = append(options, option)
			}
		}
	}
	return options
}

// ChoosesSubvolume reports whether an option says which part of a btrfs to mount. That belongs to one mount, and not to the filesystem.
func ChoosesSubvolume(option string) bool {
	return strings.HasPrefix(option, "subvol=") || strings.HasPrefix(option, "subvolid=")
}

// IsReadOnly reports whether the mount is read-only by either spelling.
func (m Mount) IsReadOnly() bool { return m.ReadOnly || slices.Contains(m.Options, "ro") }

var (
	mountOption = regexp.MustCompile(`^([a-z_][a-z0-9_]*|compress-force)(=([\w.:+-]+|"[\w.:+,-]+"))?$|^subvol=[\w.:+@/-]+$`)
	// redirections would bring in another device, or make the mount something else.
	redirections = []string{"source", "device", "journal_dev", "journal_path", "logdev", "rtdev", "bind", "rbind", "move", "remount", "loop", "helper"}
)

// Check returns an InvalidArgs error that names the first thing wrong with m.
func (m Mount) Check() error {
	if err := CheckDirectory(m.Directory); err != nil {
		return err
	}
	if system := hiddenSystem(m.Directory); system != "" {
		return Errorf(InvalidArgs, "a mount on %s would hide or alter %s, which the system needs", Quote(m.Directory), system)
	}
	switch {
	case m.FS != "" && !slices.Contains(Filesystems, m.FS):
		return Errorf(InvalidArgs, "fs must be ext4, xfs or btrfs, not %s", Quote(m.FS))
	case m.Block && (m.FS != "" || m.Format || len(m.Options) > 0):
		return Errorf(InvalidArgs, "a block mount takes no fs, format or options")
	case m.IsReadOnly() && slices.Contains(m.Options, "rw"):
		return Errorf(InvalidArgs, "options: rw contradicts read-only")
	}
	for _, option := range m.Options {
		key, _, _ := strings.Cut(option, "=")
		if slices.Contains(redirections, key) {
			return Errorf(InvalidArgs, "options: %s is not allowed, since it could mount something else", key)
		}
		if !mountOption.MatchString(option) || len(option) > 255 {
			return Errorf(InvalidArgs, "options: %s is not an option of the filesystem", Quote(option))
		}
	}
	return nil
}

// CheckDirectory refuses a path that is not absolute, printable and in its shortest form.
func CheckDirectory(directory string) error {
	const most = 4095
	switch {
	case !path.IsAbs(directory):
		return Errorf(InvalidArgs, "directory %s is not an absolute path", Quote(directory))
	case len(directory) > most || !printable(directory):
		return Errorf(InvalidArgs, "directory %s is too long, or holds a character that cannot be printed", Quote(directory))
	case path.Clean(directory) != directory:
		return Errorf(InvalidArgs, `directory %s must not hold ".."`, Quote(directory))
	}
	return nil
}

// TidyDirectory drops doubled and final slashes and "." from a path. It leaves a path with ".."
// for CheckDirectory to refuse: behind a symbolic link, that is not the parent it seems to be.
func TidyDirectory(directory string) string {
	if directory == "" || slices.Contains(strings.Split(directory, "/"), "..") {
		return directory
	}
	return path.Clean(directory)
}

// Within reports whether a path is the directory or lies below it.
func Within(path, directory string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(directory, "/")+"/")
}

var (
	// Nothing may be mounted on, above or below these.
	systemTrees = strings.Fields(`/bin /boot /dev /etc /lib /lib32 /lib64 /proc /sbin /sys
		/usr/bin /usr/lib /usr/lib32 /usr/lib64 /usr/libexec /usr/sbin /usr/share
		/usr/local/bin /usr/local/etc /usr/local/lib /usr/local/sbin
		/run/dbus /run/lock /run/lund /run/systemd /run/udev /var/lib/iscsi /var/lib/lund /var/lib/systemd`)
	// Nothing may be mounted on or above these.
	systemDirectories = strings.Fields(`/root /tmp /var/log /var/tmp`)
)

func hiddenSystem(directory string) string {
	for _, system := range slices.Concat(systemTrees, systemDirectories) {
		hides := Within(system, directory)
		alters := Within(directory, system) && slices.Contains(systemTrees, system)
		if hides || alters {
			return system
		}
	}
	return ""
}
