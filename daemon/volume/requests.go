package volume

import (
	"maps"
	"time"
)

// Detach holds the options of a detach.
type Detach struct {
	Force   bool // go on although the device is in use or cannot be flushed
	Release bool // afterwards, free an exclusive volume's LUN for other software
	Timeout time.Duration
}

// Change holds the options of an update. A nil field stays as it is.
type Change struct {
	Portals       *[]Portal // also ends discovery, unless Discover says otherwise
	Discover      *bool
	ExtraPaths    *[]ExtraPath
	CHAP          *CHAP // replaces all four values
	DiscoveryCHAP *CHAP
	RideOut       *RideOut
	Persistent    *bool
	Labels        *map[string]string // replaces all labels
	Timeout       time.Duration
}

// Apply returns s with the change made.
func (c Change) Apply(s Spec) Spec {
	set(&s.Portals, c.Portals)
	if c.Portals != nil {
		s.Discover = false
	}
	set(&s.Discover, c.Discover)
	set(&s.ExtraPaths, c.ExtraPaths)
	set(&s.CHAP, c.CHAP)
	set(&s.DiscoveryCHAP, c.DiscoveryCHAP)
	set(&s.RideOut, c.RideOut)
	set(&s.Persistent, c.Persistent)
	set(&s.Labels, c.Labels)
	s.Labels = maps.Clone(s.Labels)
	return s
}

func set[T any](field, value *T) {
	if value != nil {
		*field = *value
	}
}

// Discovery asks one portal for its targets.
type Discovery struct {
	Portal        Portal
	Interface     string
	InitiatorName string
	CHAP          CHAP
	Timeout       time.Duration
}

// Check returns an InvalidArgs error that names the first thing wrong with d.
func (d Discovery) Check() error {
	var interfaces []string
	if d.Interface != "" {
		interfaces = append(interfaces, d.Interface)
	}
	if err := checkInitiator(interfaces, d.InitiatorName); err != nil {
		return err
	}
	return d.CHAP.Check("discovery_")
}

// Target is one answer to a discovery.
type Target struct {
	Name    string
	Portals []Portal
}

// Adoption holds the options of an adoption. The rest of the volume is read from the host.
type Adoption struct {
	Name       string
	Device     string // a path, a kernel name, a multipath map's name, or a WWID
	RideOut    RideOut
	Persistent bool
	Labels     map[string]string
	Timeout    time.Duration
}
