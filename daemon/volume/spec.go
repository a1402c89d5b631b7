// Package volume is the vocabulary that the daemon's parts share: what a caller asks for,
// how a volume is, and the named errors. It checks input, so that every way in is held to
// the same rules.
package volume

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// Limits on what callers may ask for.
const (
	MaxVolumes     = 4096
	MaxPaths       = 32
	MaxOptionBytes = 64 << 10
	// MaxLUN is the highest number that SCSI's flat addressing can carry, as Linux spells it.
	MaxLUN = 0x7fff
	// MaxPeripheralLUN is the highest LUN that every target spells in the same way.
	MaxPeripheralLUN = 255
)

// Spec is a volume as its caller wants it. The JSON names are part of the record format.
type Spec struct {
	Name    string   `json:"name"`
	Target  string   `json:"target"`
	Portals []Portal `json:"portals"`
	LUN     uint64   `json:"lun"`

	ExtraPaths    []ExtraPath `json:"extra_paths,omitempty"`
	Interfaces    []string    `json:"interfaces,omitempty"`     // open-iscsi ifaces or network devices; empty means any
	InitiatorName string      `json:"initiator_name,omitempty"` // empty means the host's
	CHAP          CHAP        `json:"chap,omitzero"`
	Discover      bool        `json:"discover,omitempty"`
	DiscoveryCHAP CHAP        `json:"discovery_chap,omitzero"`

	WWID       string            `json:"wwid,omitempty"` // empty accepts the disk that is found first
	ReadOnly   bool              `json:"read_only,omitempty"`
	Exclusive  bool              `json:"exclusive,omitempty"`
	RideOut    RideOut           `json:"ride_out"`
	Persistent bool              `json:"persistent,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	AutoDetach bool              `json:"auto_detach,omitempty"` // when its last mount goes
	Layers     Layers            `json:"layers,omitzero"`

	// Mount, if set, is made in the same step. A record keeps it with the volume's other mounts.
	Mount *Mount `json:"-"`
	// Given is for this call only.
	Given Given `json:"-"`
}

// ExtraPath reaches the same disk under another target name or LUN.
type ExtraPath struct {
	Portal Portal `json:"portal"`
	Target string `json:"target"`
	LUN    uint64 `json:"lun"`
}

// Wait says when an attach is good enough, and when it has failed.
type Wait struct {
	MinPaths int           `json:"min_paths"`
	Grace    time.Duration `json:"grace_ns"` // for the other paths, once MinPaths is met
	Timeout  time.Duration `json:"timeout_ns"`
	Takeover Takeover      `json:"-"` // for this call only, so a crash or a reboot never repeats it
}

// Defaults are the values of the options that a caller leaves out.
type Defaults struct {
	Wait    Wait
	RideOut RideOut
}

// BuiltinDefaults apply where the configuration is silent.
func BuiltinDefaults() Defaults {
	return Defaults{
		Wait:    Wait{MinPaths: 1, Grace: time.Second, Timeout: 90 * time.Second},
		RideOut: RideOut(120 * time.Second),
	}
}

// Check refuses a Wait that no attach could meet.
func (w Wait) Check() error {
	switch {
	case w.MinPaths < 1 || w.MinPaths > MaxPaths:
		return Errorf(InvalidArgs, "min_paths must be from 1 to %d", MaxPaths)
	case w.Timeout <= 0:
		return Errorf(InvalidArgs, "timeout must be more than 0")
	}
	return nil
}

// Check returns an InvalidArgs error that names the first thing wrong with s.
func (s Spec) Check() error {
	if err := CheckName(s.Name); err != nil {
		return err
	}
	if err := CheckISCSIName("target name", s.Target); err != nil {
		return err
	}
	if len(s.Portals) == 0 {
		return Errorf(InvalidArgs, "at least one portal is needed")
	}
	paths := s.Paths()
	if n := len(paths) * max(1, len(s.Interfaces)); n > MaxPaths {
		return Errorf(InvalidArgs, "that makes %d paths; the limit is %d", n, MaxPaths)
	}
	for _, path := range paths {
		if err := CheckISCSIName("target name", path.Target); err != nil {
			return err
		}
		if path.LUN > MaxLUN {
			return Errorf(InvalidArgs, "LUN %d is out of range; the highest is %d", path.LUN, MaxLUN)
		}
	}
	for key := range s.Labels {
		if key == "" || !printable(key) {
			return Errorf(InvalidArgs, "labels: key %s is empty or cannot be printed", Quote(key))
		}
	}
	if err := checkInitiator(s.Interfaces, s.InitiatorName); err != nil {
		return err
	}
	if s.Mount != nil {
		if err := s.Mount.Check(); err != nil {
			return err
		}
	}
	return cmp.Or(s.CHAP.Check(""), s.DiscoveryCHAP.Check("discovery_"), s.checkOpensAtBoot())
}

func (s Spec) checkOpensAtBoot() error {
	encryption := s.Layers.Encryption
	if s.Persistent && encryption.On && encryption.Passphrase.File == "" {
		return Errorf(InvalidArgs, "lund never stores a passphrase, so a persistent volume needs passphrase_file, "+
			"given by root and naming a regular file that is there at boot")
	}
	return nil
}

func checkInitiator(interfaces []string, initiator string) error {
	for _, name := range interfaces {
		if !interfaceName.MatchString(name) {
			return Errorf(InvalidArgs, "interfaces: %s is not the name of an interface", Quote(name))
		}
	}
	if initiator == "" {
		return nil
	}
	return CheckISCSIName("initiator name", initiator)
}

// Paths lists the portals and the extra paths in one form.
func (s Spec) Paths() []ExtraPath {
	var paths []ExtraPath
	for _, portal := range s.Portals {
		paths = append(paths, ExtraPath{portal, s.Target, s.LUN})
	}
	return Unique(slices.Concat(paths, s.ExtraPaths))
}

// SameTarget compares iSCSI names, which ignore case.
func SameTarget(a, b string) bool { return strings.EqualFold(a, b) }

// SessionInterfaces lists the interfaces that sessions are made from, with "" for open-iscsi's default.
func (s Spec) SessionInterfaces() []string {
	if len(s.Interfaces) == 0 {
		return []string{""}
	}
	names := slices.Clone(s.Interfaces)
	for i, name := range names {
		if name == "default" {
			names[i] = ""
		}
	}
	return Unique(names)
}
