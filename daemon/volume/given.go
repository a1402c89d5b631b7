package volume

import (
	"slices"
	"strings"
)

// Given says which of a Spec's settings the caller has spelled out, and not left to their defaults.
// An attach applies those to a volume that exists, and leaves the others as they are.
type Given struct {
	Portals, ExtraPaths, Discover         bool
	CHAP, DiscoveryCHAP                   bool
	RideOut, Persistent, Labels           bool
	PassphraseFile, ActivateLVM           bool
	AutoRecover                           bool
	Interfaces, InitiatorName, AutoDetach bool // no update can change these
}

// ChangeOf returns the update that brings an existing volume in line with what s has given.
func (s Spec) ChangeOf(existing Spec) Change {
	change := Change{
		Portals:       IfGiven(s.Given.Portals, s.Portals),
		ExtraPaths:    IfGiven(s.Given.ExtraPaths, s.ExtraPaths),
		Discover:      IfGiven(s.Given.Discover, s.Discover),
		CHAP:          IfGiven(s.Given.CHAP, s.CHAP),
		DiscoveryCHAP: IfGiven(s.Given.DiscoveryCHAP, s.DiscoveryCHAP),
		RideOut:       IfGiven(s.Given.RideOut, s.RideOut),
		Persistent:    IfGiven(s.Given.Persistent, s.Persistent),
		Labels:        IfGiven(s.Given.Labels, s.Labels),
		ActivateLVM:   IfGiven(s.Given.ActivateLVM, s.Layers.ActivateLVM),
		AutoRecover:   IfGiven(s.Given.AutoRecover, s.Layers.AutoRecover),
		Passphrase:    IfGiven(s.Given.PassphraseFile, s.Layers.Encryption.Passphrase),
	}
	// An attach cannot leave its portals out, so they do not end discovery as an update's do.
	if change.Portals != nil && change.Discover == nil {
		change.Discover = &existing.Discover
	}
	return change
}

// IfGiven returns a pointer to the value, or nil if it was not given.
func IfGiven[T any](given bool, value T) *T {
	if !given {
		return nil
	}
	return &value
}

// Changes reports whether the update would make any difference to s. The order of portals makes none.
func (c Change) Changes(s Spec) bool { return len(Differences(s, c.Apply(s))) > 0 }

// Over returns the spec of a dormant volume with all that s has given.
func (s Spec) Over(dormant Spec) Spec {
	merged := s.ChangeOf(dormant).Apply(dormant)
	set(&merged.Interfaces, IfGiven(s.Given.Interfaces, s.Interfaces))
	set(&merged.InitiatorName, IfGiven(s.Given.InitiatorName, s.InitiatorName))
	set(&merged.AutoDetach, IfGiven(s.Given.AutoDetach, s.AutoDetach))
	return merged
}

// SameSet compares lists without regard to order or repeats.
func SameSet[T comparable](a, b []T) bool {
	lacks := func(list []T) func(T) bool {
		return func(item T) bool { return !slices.Contains(list, item) }
	}
	return !slices.ContainsFunc(a, lacks(b)) && !slices.ContainsFunc(b, lacks(a))
}

// OverrideOptions returns the mount options that are in force once later ones have been applied to earlier ones.
func OverrideOptions(earlier, later []string) (options []string) {
	for _, option := range slices.Concat(earlier, later) {
		options = slices.DeleteFunc(options, func(old string) bool { return subjectOf(old) == subjectOf(option) })
		options = append(options, option)
	}
	return options
}

// subjectOf is equal for mount options that replace each other, such as dev and nodev.
func subjectOf(option string) string {
	key, _, _ := strings.Cut(option, "=")
	switch key {
	case "relatime", "strictatime":
		return "atime"
	case "async":
		return "sync"
	case "inode32", "inode64":
		return "inode"
	}
	return strings.TrimPrefix(key, "no")
}
