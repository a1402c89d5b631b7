package service

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
	"github.com/lund-storage/lund/dbus/api"
)

const (
	polkitName      = "org.freedesktop.PolicyKit1"
	polkitPath      = "/org/freedesktop/PolicyKit1/Authority"
	polkitCheck     = polkitName + ".Authority.CheckAuthorization"
	polkitMayPrompt = 1
	// Shorter than the 25 s after which most callers give up, so that they learn the cause.
	polkitTimeout = 20 * time.Second
	// A person is typing a password.
	promptTimeout = 5 * time.Minute
)

// polkitSubject names the caller by its connection, since a process id can be reused.
type polkitSubject struct {
	Kind    string
	Details map[string]dbus.Variant
}

type polkitVerdict struct {
	Authorized bool
	Challenge  bool
	Details    map[string]string
}

// These actions are apart from the others, and an option may call for one besides its method's own.
const (
	mountAction   = "mount"   // whoever may mount can make themselves root
	fenceAction   = "fence"   // takes a LUN from a host that does not defend it
	forceAction   = "force"   // and from one that does; needed besides fenceAction
	releaseAction = "release" // lets an evicted host's queued writes land
)

// subject is what a call may change. Its fields are as the caller gave them, unchecked.
type subject struct {
	volume     string
	neighbours []string // other volumes that it may change, for which it needs its method's action too
	directory  *string  // nil if the call neither mounts nor unmounts
	also       []string // the actions that its options call for
}

func aboutNothing(*call) subject  { return subject{} }
func aboutVolume(c *call) subject { return subject{volume: arg[string](c, 0)} }

func aboutUpdate(c *call) subject {
	about := aboutVolume(c)
	if c.peekOptions(option.Update).HasCHAP() {
		about.neighbours = c.othersOnTargetOf(about.volume)
	}
	return about
}

// othersOnTargetOf names the volumes to which the engine may pass on a volume's new credentials.
// A status does not show which of them share its sessions, so all those of its target count.
func (c *call) othersOnTargetOf(name string) (others []string) {
	own, exists := c.Engine.Volume(name)
	if !exists {
		return nil
	}
	for _, other := range c.Engine.Volumes() {
		if other.Name != name && volume.SameTarget(other.Target, own.Target) {
			others = append(others, other.Name)
		}
	}
	return others
}

func aboutAttach(c *call) subject {
	about := aboutVolume(c)
	r := c.peekOptions(option.Attach)
	if r.GivenSettings().CHAP {
		about.neighbours = c.othersOnTargetOf(about.volume)
	}
	if r.Has("directory") {
		about.directory = &r.Mount.Directory
		about.also = []string{mountAction}
	}
	if r.Wait.Takeover >= volume.IfDead {
		about.also = append(about.also, fenceAction)
	}
	if r.Wait.Takeover >= volume.Force {
		about.also = append(about.also, forceAction)
	}
	return about
}

func aboutDetach(c *call) subject {
	about := aboutVolume(c)
	r := c.peekOptions(option.Detach)
	if r.Release {
		about.also = append(about.also, releaseAction)
	}
	if r.Unmount {
		about.also = append(about.also, mountAction)
	}
	return about
}

func aboutFence(c *call) (about subject) {
	if c.peekOptions(option.Fence).Force {
		about.also = []string{forceAction}
	}
	return about
}

// permission is one question for polkit. An empty field is a detail that is left out.
type permission struct{ verb, volume, directory string }

// permissions leaves out the details that lund will refuse, so that no rule takes /srv/../etc for part of /srv.
func (s subject) permissions(verb string) []permission {
	var own permission
	if volume.CheckName(s.volume) == nil {
		own.volume = s.volume
	}
	if s.directory != nil && volume.CheckDirectory(*s.directory) == nil {
		own.directory = *s.directory
	}
	needed := []permission{{verb, own.volume, own.directory}}
	for _, also := range s.also {
		needed = append(needed, permission{also, own.volume, own.directory})
	}
	for _, neighbour := range s.neighbours {
		needed = append(needed, permission{verb, neighbour, own.directory})
	}
	return needed
}

func (p permission) details() map[string]string {
	details := map[string]string{"volume": p.volume, "directory": p.directory}
	maps.DeleteFunc(details, func(_, value string) bool { return value == "" })
	return details
}

// authorize lets root through, and others only when polkit says yes. It returns what the call may change.
func (c *call) authorize(ctx context.Context, m method) (subject, error) {
	if ctx.Err() != nil {
		return subject{}, errStopping
	}
	sender := header[string](c.msg, dbus.FieldSender)
	var credentials dict
	err := c.askBus(ctx, "GetConnectionCredentials", &credentials, sender)
	if err != nil {
		return subject{}, fmt.Errorf("cannot learn who is calling: %w", err)
	}
	uid, isKnown := credentials["UnixUserID"].Value().(uint32)
	if !isKnown {
		return subject{}, errors.New("the bus does not say who is calling")
	}
	pid, _ := credentials["ProcessID"].Value().(uint32)
	c.caller = caller{uid, pid}
	c.root = uid == c.self
	if c.root {
		return m.about(c), nil
	}
	// Volumes may come while a person types a password, so look again until nothing is left to ask.
	granted := map[permission]bool{}
	for {
		about := m.about(c)
		missing := slices.DeleteFunc(about.permissions(m.action), func(p permission) bool { return granted[p] })
		if len(missing) == 0 {
			return about, nil
		}
		for _, p := range missing {
			err := c.permit(ctx, sender, uid, p)
			if err != nil {
				return subject{}, err
			}
			granted[p] = true
		}
	}
}

func (c *call) permit(ctx context.Context, sender string, uid uint32, p permission) error {
	action := api.BusName + "." + p.verb
	verdict, err := c.askPolkit(ctx, sender, action, p.details())
	wanted := action
	if p.volume != "" {
		wanted += " on volume " + volume.Quote(p.volume)
	}
	switch {
	case err != nil:
		return standardError("AccessDenied", "only root may %s, since polkit cannot be asked: %v", p.verb, err)
	case verdict.Authorized:
		c.log.Info("polkit allowed a call", "action", action, "uid", uid, "volume", p.volume, "directory", p.directory)
		return nil
	case verdict.Challenge:
		return standardError("AccessDenied", "polkit wants authentication for %s; call as root, or allow a prompt", wanted)
	}
	return standardError("AccessDenied", "polkit does not grant %s to user %d; call as root", wanted, uid)
}

func (c *call) askPolkit(ctx context.Context, sender, action string, details map[string]string) (polkitVerdict, error) {
	flags, timeout := uint32(0), polkitTimeout
	if c.msg.Flags&dbus.FlagAllowInteractiveAuthorization != 0 {
		flags = polkitMayPrompt
		timeout = promptTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	subject := polkitSubject{"system-bus-name", map[string]dbus.Variant{"name": dbus.MakeVariant(sender)}}
	var verdict polkitVerdict
	err := c.conn.Object(polkitName, polkitPath).
		CallWithContext(ctx, polkitCheck, 0, subject, action, details, flags, "").Store(&verdict)
	return verdict, err
}
