// Package kubevolume reads a Kubernetes volume's options and Secret, which mean the same to every shim.
package kubevolume

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
	"github.com/lund-storage/lund/dbus/client"
	"github.com/lund-storage/lund/dbus/request"
)

// DefaultTimeout is always sent, so that lund gives up, and rolls back, before a shim or kubelet does.
const DefaultTimeout = 90 * time.Second

// OptOutAdvice follows an Unsupported attach. It begins with "if" because there are other causes.
const OptOutAdvice = `If the target cannot fence, the volume's option exclusive: "false" does without; ` +
	"then nothing stops a second node from mounting it, which destroys the filesystem"

// Volume is what a volume's options ask for.
type Volume struct {
	client.Disk
	MountOptions []string
	Exclusive    bool // when it is writable
	Takeover     client.Takeover
	Format       bool          // a blank disk may be formatted
	Passphrase   client.Secret // empty unless the volume is encrypted

	attach client.AttachOptions // as the options give them
}

// inTreeOptions are the in-tree iSCSI volume's options that have no row in the table of options.
var inTreeOptions = []string{"targetPortal", "iscsiInterface", "chapAuthSession", "chapAuthDiscovery"}

// Parse reads all options. One that it does not know is an error, which also lists the shim's own.
func Parse(given, secret map[string]string, own ...string) (Volume, error) {
	p := newParser(given)
	p.Wait.Takeover = volume.IfDead
	p.Spec.Exclusive = true
	p.Mount.Format = true
	p.readDisk()
	known := slices.Clone(inTreeOptions)
	for _, o := range option.For(option.Kubernetes) {
		known = append(known, o.KubernetesName())
		p.read(o.KubernetesName(), o)
	}
	p.readTargetPortal()
	p.readInterface()
	p.checkTakeover()

	v := Volume{
		Disk:         request.Disk(p.Request),
		MountOptions: p.Mount.Options,
		Exclusive:    p.Spec.Exclusive,
		Takeover:     client.Takeover(p.Wait.Takeover.String()),
		Format:       p.Mount.Format,
		attach:       request.Attach(p.Request),
	}
	v.CHAP = p.chap("chapAuthSession", secret, SessionKeys)
	v.DiscoveryCHAP = p.chap("chapAuthDiscovery", secret, DiscoveryKeys)
	v.Passphrase = p.passphrase(secret)
	return v, cmp.Or(checkKnown(given, append(known, own...)), p.err)
}

// Identify reads only the target and the LUN, for calls that come without the Secret.
func Identify(given map[string]string) (client.Disk, error) {
	p := newParser(given)
	p.readDisk()
	return request.Disk(p.Request), p.err
}

// CheckFence refuses a volume that would look fenced, and not be.
func (v Volume) CheckFence(readOnly bool) error {
	if v.Exclusive && !readOnly && v.InitiatorName != "" {
		return invalid("option initiatorName would have every node log in as one, so the array could not fence them; " +
			`remove it and admit each node's own name, or do without the fence by exclusive: "false"`)
	}
	return nil
}

// AttachOptions leaves the mount to the caller. A read-only attach reserves nothing. kubelet repeats
// its calls, and a repeat must not undo the administrator's lunctl update.
func (v Volume) AttachOptions(readOnly bool) client.AttachOptions {
	options := v.attach
	options.Timeout = cmp.Or(options.Timeout, new(DefaultTimeout))
	options.ReadOnly = readOnly
	options.CHAP = v.CHAP
	options.DiscoveryCHAP = v.DiscoveryCHAP
	options.KeepExisting = true
	options.Passphrase = client.Passphrase{Text: v.Passphrase}
	// A raw encrypted device needs its header too.
	options.Mount = client.MountSettings{Format: v.Format && v.Passphrase != "" && !readOnly}
	options.Exclusive = false
	options.Takeover = ""
	if v.Exclusive && !readOnly {
		options.Exclusive = true
		options.Takeover = v.Takeover
	}
	return options
}

// MountSettings never formats for a mount that cannot write. The mount is made once, because
// "kubeadm reset" unmounts kubelet's directory and then deletes all that it finds there.
// Kubernetes decides which node has a volume, and a pod must start after its last node has died,
// so a mount that the disk shows is no reason to refuse.
func (v Volume) MountSettings(fs string, readOnly bool) client.MountSettings {
	settings := v.attach.Mount
	settings.FS = fs
	settings.Options = v.MountOptions
	settings.Format = v.Format && !readOnly && !slices.Contains(v.MountOptions, "ro")
	settings.Once = true
	settings.AssumeUnmounted = true
	return settings
}

// parser reads a volume's options into a request, and keeps the first error.
type parser struct {
	*option.Request
	given map[string]string
	err   error
}

func newParser(given map[string]string) *parser {
	return &parser{Request: option.NewRequest(volume.Defaults{}), given: given}
}

func (p *parser) fail(format string, args ...any) { p.err = cmp.Or(p.err, invalid(format, args...)) }

func (p *parser) value(key string) (value option.Plain, given bool) {
	text, given := p.given[key]
	return option.Plain(strings.TrimSpace(text)), given
}

// read sets an option from a key, and reports whether that was given.
func (p *parser) read(key string, o *option.Option) bool {
	value, given := p.value(key)
	if !given {
		return false
	}
	err := p.Set(o, value)
	if err != nil {
		p.fail("option %s: %v", key, err)
	}
	return true
}

func (p *parser) readDisk() {
	for _, o := range []*option.Option{option.Named("target"), option.Named("lun")} {
		if !p.read(o.KubernetesName(), o) {
			p.fail("option %s is missing", o.KubernetesName())
		}
	}
	// A shim makes the volume's name of it, before lund sees it.
	err := volume.CheckISCSIName("target name", p.Spec.Target)
	if err != nil {
		p.fail("option iqn: %v", err)
	}
}

// readTargetPortal puts targetPortal before the other portals.
func (p *parser) readTargetPortal() {
	others := p.Spec.Portals
	p.read("targetPortal", option.Named("portals"))
	p.Spec.Portals = volume.Unique(append(p.Spec.Portals, others...))
	if len(p.Spec.Portals) == 0 {
		p.fail("option targetPortal is missing")
	}
}

func (p *parser) readInterface() {
	name, _ := p.value("iscsiInterface")
	if name == "" || name == "default" { // which the in-tree volume has when none is chosen
		return
	}
	if len(p.Spec.Interfaces) > 0 {
		p.fail("give iscsiInterface or interfaces, not both")
	}
	p.Spec.Interfaces = []string{string(name)}
}

func (p *parser) checkTakeover() {
	switch {
	case p.Wait.Takeover == volume.Force:
		p.fail("option takeover: force would evict a live holder at every start of the pod; run lunctl fence --force once instead")
	case p.Has("takeover") && p.Wait.Takeover != volume.Never && !p.Spec.Exclusive:
		p.fail("option takeover needs exclusive, which is false")
	}
}

func checkKnown(given map[string]string, known []string) error {
	for _, name := range slices.Sorted(maps.Keys(given)) {
		switch {
		case slices.Contains(known, name):
		case isCredential(name):
			return invalid("option %s: credentials belong in the volume's Secret", volume.Quote(name))
		default:
			return invalid("unknown option %s; the options are %s", volume.Quote(name), strings.Join(known, ", "))
		}
	}
	return nil
}

func invalid(format string, args ...any) error {
	return &client.Error{Kind: client.InvalidArgs, Message: fmt.Sprintf(format, args...)}
}
