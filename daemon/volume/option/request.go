package option

import (
	"cmp"
	"strings"

	"github.com/lund-storage/lund/daemon/volume"
)

// Request holds the values of one call's options. An option that is not given leaves its field as it was.
type Request struct {
	Spec  volume.Spec // but for ExtraPaths, Mount and the encryption, which FullSpec adds
	Wait  volume.Wait // its Timeout is that of every call
	Mount volume.Mount

	Passphrase     volume.Passphrase
	OldPassphrase  volume.Secret
	ExtraPaths     []ExtraPath
	Interface      string
	ExpectedHolder string
	Force          bool
	Release        bool
	Unmount        bool
	KeepExisting   bool

	given       map[*Option]bool
	secretFiles map[*Option]string
}

// ExtraPath is a volume.ExtraPath that may leave its target and LUN to the volume.
type ExtraPath struct {
	Portal volume.Portal
	Target string  // empty means the volume's
	LUN    *uint64 // nil means the volume's
}

// NewRequest returns a request that has the defaults, and no option given.
func NewRequest(defaults volume.Defaults) *Request {
	return &Request{
		Spec:        volume.Spec{RideOut: defaults.RideOut},
		Wait:        defaults.Wait,
		given:       map[*Option]bool{},
		secretFiles: map[*Option]string{},
	}
}

// Set parses an option's value. The option counts as given even if that fails.
func (r *Request) Set(o *Option, v Value) error {
	r.given[o] = true
	if !o.IsSecretFile() {
		return o.set(r, v)
	}
	path, err := v.Text()
	if err != nil {
		return err
	}
	r.secretFiles[o] = path
	return nil
}

// Has reports whether the named option was given.
func (r *Request) Has(name string) bool { return r.given[Named(name)] }

// HasAny reports whether an option that matches was given.
func (r *Request) HasAny(matches func(*Option) bool) bool {
	for o := range r.given {
		if matches(o) {
			return true
		}
	}
	return false
}

// HasCHAP reports whether any of the credentials for sessions was given.
func (r *Request) HasCHAP() bool { return r.hasPrefix("chap_") }

// HasDiscoveryCHAP reports whether any of the credentials for discovery was given.
func (r *Request) HasDiscoveryCHAP() bool { return r.hasPrefix("discovery_chap_") }

// HasPassphrase reports whether a passphrase was given, in either way.
func (r *Request) HasPassphrase() bool { return r.hasPrefix("passphrase") }

// HasOldPassphrase is HasPassphrase for the one that an update is to retire.
func (r *Request) HasOldPassphrase() bool { return r.hasPrefix("old_passphrase") }

// CheckDirectoryGiven refuses a setting of a mount if there is no mount. With a passphrase, format also means the LUKS header.
func (r *Request) CheckDirectoryGiven() error {
	for _, o := range table {
		formatsHeader := o.Name == "format" && r.HasPassphrase()
		if o.NeedsDirectory && r.given[o] && !r.Has("directory") && !formatsHeader {
			return volume.Errorf(volume.InvalidArgs, "option %s needs option directory", o.Name)
		}
	}
	return nil
}

func (r *Request) hasPrefix(prefix string) bool {
	return r.HasAny(func(o *Option) bool { return strings.HasPrefix(o.Name, prefix) })
}

// ReadSecrets fills in the secrets that were given as files. The caller supplies read, since it
// knows which files may be read, and for whom.
func (r *Request) ReadSecrets(read func(o *Option, path string) (volume.Secret, error)) error {
	for _, o := range table {
		path, given := r.secretFiles[o]
		if !given {
			continue
		}
		content, err := read(o, path)
		if err != nil {
			return err
		}
		inline := strings.TrimSuffix(o.Name, "_file")
		if r.Has(inline) {
			return volume.Errorf(volume.InvalidArgs, "give %s or %s, not both", inline, o.Name)
		}
		err = o.set(r, Plain(content))
		if err != nil {
			return volume.Errorf(volume.InvalidArgs, "the secret in %s is refused: %w", o.Name, err)
		}
	}
	r.Passphrase.File = r.secretFiles[Named("passphrase_file")]
	return nil
}

// FullSpec returns Spec with its extra paths and its encryption, and with its mount if a directory was given.
func (r *Request) FullSpec() volume.Spec {
	spec := r.Spec
	for _, path := range r.ExtraPaths {
		spec.ExtraPaths = append(spec.ExtraPaths, volume.ExtraPath{
			Portal: path.Portal,
			Target: cmp.Or(path.Target, spec.Target),
			LUN:    *cmp.Or(path.LUN, &spec.LUN),
		})
	}
	if r.Has("directory") {
		spec.Mount = new(r.FullMount())
	}
	if r.HasPassphrase() {
		spec.Layers.Encryption = volume.Encryption{On: true, Format: r.Mount.Format, Passphrase: r.Passphrase}
	}
	return spec
}

// FullMount returns Mount with the options that it shares with the volume.
func (r *Request) FullMount() volume.Mount {
	mount := r.Mount
	mount.ReadOnly = r.Spec.ReadOnly
	mount.KeepExisting = r.KeepExisting
	return mount
}

// GivenSettings says which settings an attach applies to a volume that exists.
func (r *Request) GivenSettings() volume.Given {
	if r.KeepExisting {
		return volume.Given{}
	}
	return volume.Given{
		Portals:       true,
		ExtraPaths:    r.Has("extra_paths"),
		Discover:      r.Has("discover"),
		CHAP:          r.HasCHAP(),
		DiscoveryCHAP: r.HasDiscoveryCHAP(),
		RideOut:       r.Has("ride_out"),
		Persistent:    r.Has("persistent"),
		Labels:        r.Has("labels"),
		Interfaces:    r.Has("interfaces"),
		InitiatorName: r.Has("initiator_name"),
		AutoDetach:    r.Has("auto_detach"),

		PassphraseFile: r.Has("passphrase_file"),
		ActivateLVM:    r.Has("activate_lvm"),
		AutoRecover:    r.Has("auto_recover"),
	}
}

// Change returns the update that the given options ask for.
func (r *Request) Change() volume.Change {
	spec := r.FullSpec()
	return volume.Change{
		Portals:       volume.IfGiven(r.Has("portals"), spec.Portals),
		Discover:      volume.IfGiven(r.Has("discover"), spec.Discover),
		ExtraPaths:    volume.IfGiven(r.Has("extra_paths"), spec.ExtraPaths),
		CHAP:          volume.IfGiven(r.HasCHAP(), spec.CHAP),
		DiscoveryCHAP: volume.IfGiven(r.HasDiscoveryCHAP(), spec.DiscoveryCHAP),
		RideOut:       volume.IfGiven(r.Has("ride_out"), spec.RideOut),
		Persistent:    volume.IfGiven(r.Has("persistent"), spec.Persistent),
		Labels:        volume.IfGiven(r.Has("labels"), spec.Labels),
		ActivateLVM:   volume.IfGiven(r.Has("activate_lvm"), spec.Layers.ActivateLVM),
		AutoRecover:   volume.IfGiven(r.Has("auto_recover"), spec.Layers.AutoRecover),
		Timeout:       r.Wait.Timeout,
		Passphrase:    volume.IfGiven(r.HasPassphrase(), r.Passphrase),
		Rotation:      volume.IfGiven(r.HasPassphrase(), volume.Rotation{Old: r.OldPassphrase}),
	}
}
