package volume

import (
	"slices"
	"time"
)

// Settings are the administrator's choices. They may change while lund runs.
type Settings struct {
	Defaults      Defaults
	RetryInterval time.Duration // between tries at a missing path
	LoginTimeout  time.Duration
	CheckInterval time.Duration // between checks of a volume for which no event has come
	Replacements  map[Portal]Portal
	Drains        Drains // these come from calls, and not from the configuration
}

// Replace returns the portal that portal_replacements puts in this one's place, or the same one.
func (s Settings) Replace(portal Portal) Portal {
	replacement, found := s.Replacements[portal]
	if found {
		return replacement
	}
	return portal
}

// Declarations are the volumes that the administrator's files ask for.
type Declarations struct {
	Specs []Spec
	// Partial is set if a file could not be read, so that a missing name proves nothing.
	Partial bool
}

// Find returns the declaration of a volume.
func (d Declarations) Find(name string) (Spec, bool) {
	i := slices.IndexFunc(d.Specs, func(s Spec) bool { return s.Name == name })
	if i < 0 {
		return Spec{}, false
	}
	return d.Specs[i], true
}

// Lacks reports whether it is certain that no file declares the volume.
func (d Declarations) Lacks(name string) bool {
	_, found := d.Find(name)
	return !found && !d.Partial
}
