package service

import (
	"context"
	"fmt"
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
	volume    string
	directory *string  // nil if the call neither mounts nor unmounts
	also      []string // the actions that its options call for
}

func aboutNothing(*call) subject  { return subject{} }
func aboutVolume(c *call) subject { return subject{volume: arg[string](c, 0)} }

func aboutAttach(c *call) subject {
	about := aboutVolume(c)
	r := c.peekOptions(option.Attach)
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
	if c.peekOptions(option.Detach).Release {
		about.also = []string{releaseAction}
	}
	return about
}

func aboutFence(c *call) (about subject) {
	if c.peekOptions(option.Fence).Force {
		about.also = []string{forceAction}
	}
	return about
}

// details leaves out what lund will refuse, so that no rule takes /srv/../etc for part of /srv.
func (s subject) details() map[string]string {
	details := map[string]string{}
	if volume.CheckName(s.volume) == nil {
		details["volume"] = s.volume
	}
	if s.directory != nil && volume.CheckDirectory(*s.directory) == nil {
		details["directory"] = *s.directory
	}
	return details
}

// authorize lets root through, and others only when polkit says yes.
func (c *call) authorize(ctx context.Context, verb string, about subject) error {
	if ctx.Err() != nil {
		return errStopping
	}
	sender := header[string](c.msg, dbus.FieldSender)
	var uid uint32
	if err := c.askBus(ctx, "GetConnectionUnixUser", &uid, sender); err != nil {
		return fmt.Errorf("cannot learn who is calling: %w", err)
	}
	if c.root = uid == c.self; c.root {
		return nil
	}
	for _, verb := range append([]string{verb}, about.also...) {
		if err := c.permit(ctx, sender, uid, verb, about.details()); err != nil {
			return err
		}
	}
	return nil
}

func (c *call) permit(ctx context.Context, sender string, uid uint32, verb string, details map[string]string) error {
	action := api.BusName + "." + verb
	verdict, err := c.askPolkit(ctx, sender, action, details)
	switch {
	case err != nil:
		return standardError("AccessDenied", "only root may %s, since polkit cannot be asked: %v", verb, err)
	case verdict.Authorized:
		c.log.Info("polkit allowed a call", "action", action, "uid", uid, "volume", details["volume"], "directory", details["directory"])
		return nil
	case verdict.Challenge:
		return standardError("AccessDenied", "polkit wants authentication for %s; call as root, or allow a prompt", action)
	}
	return standardError("AccessDenied", "polkit does not grant %s to user %d; call as root", action, uid)
}

func (c *call) askPolkit(ctx context.Context, sender, action string, details map[string]string) (polkitVerdict, error) {
	flags, timeout := uint32(0), polkitTimeout
	if c.msg.Flags&dbus.FlagAllowInteractiveAuthorization != 0 {
		flags, timeout = polkitMayPrompt, promptTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	subject := polkitSubject{"system-bus-name", map[string]dbus.Variant{"name": dbus.MakeVariant(sender)}}
	var verdict polkitVerdict
	err := c.conn.Object(polkitName, polkitPath).
		CallWithContext(ctx, polkitCheck, 0, subject, action, details, flags, "").Store(&verdict)
	return verdict, err
}
