package service

import (
	"strings"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/api"
)

// dict is a{sv}.
type dict = map[string]dbus.Variant

// sendable makes s a D-Bus string: UTF-8 with no NUL. Targets and tools may say anything.
func sendable(s string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(s, "\uFFFD"), "\x00", "\uFFFD")
}

func text[S ~string](s S) dbus.Variant { return dbus.MakeVariant(sendable(string(s))) }

func textList(list []string) dbus.Variant {
	mended := make([]string, len(list))
	for i, s := range list {
		mended[i] = sendable(s)
	}
	return dbus.MakeVariant(mended)
}

// microseconds spells a time as systemd does: since the epoch, and 0 for none.
func microseconds(t time.Time) dbus.Variant {
	return dbus.MakeVariant(uint64(max(0, t.UnixMicro())))
}

func portalTexts(portals []volume.Portal) []string {
	texts := make([]string, len(portals))
	for i, portal := range portals {
		texts[i] = sendable(portal.String())
	}
	return texts
}

func volumeInterfaces(s volume.Status) map[string]dict {
	all := map[string]dict{}
	for _, name := range volumeInterfaceNames {
		all[name] = dict{}
	}
	all[api.Volume] = volumeProperties(s)
	return all
}

func volumeProperties(s volume.Status) dict {
	labels := make(map[string]string, len(s.Labels))
	for key, value := range s.Labels {
		labels[sendable(key)] = sendable(value)
	}
	paths := make([]dict, len(s.Paths))
	for i, path := range s.Paths {
		paths[i] = pathProperties(path)
	}
	mounts := make([]dict, len(s.Mounts))
	for i, m := range s.Mounts {
		mounts[i] = mountProperties(m)
	}
	extraPaths := make([]dict, len(s.Access.ExtraPaths))
	for i, path := range s.Access.ExtraPaths {
		extraPaths[i] = dict{"portal": text(path.Portal.String()), "target": text(path.Target), "lun": dbus.MakeVariant(path.LUN)}
	}
	return dict{
		"Name":           text(s.Name),
		"Target":         text(s.Target),
		"Lun":            dbus.MakeVariant(s.LUN),
		"Portals":        dbus.MakeVariant(portalTexts(s.Portals)),
		"WWID":           text(s.WWID),
		"Device":         text(s.Device),
		"Size":           dbus.MakeVariant(s.Size),
		"ReadOnly":       dbus.MakeVariant(s.ReadOnly),
		"Exclusive":      dbus.MakeVariant(s.Exclusive),
		"Holder":         text(s.Holder),
		"Keys":           textList(s.Keys),
		"Persistent":     dbus.MakeVariant(s.Persistent),
		"Labels":         dbus.MakeVariant(labels),
		"RideOut":        text(s.RideOut.String()),
		"RideOutInForce": text(s.RideOutInForce),
		"State":          text(s.State),
		"Health":         text(s.Health),
		"Reason":         text(s.Reason),
		"PathsUp":        dbus.MakeVariant(uint32(s.PathsUp)),
		"PathsWanted":    dbus.MakeVariant(uint32(s.PathsWanted)),
		"Paths":          dbus.MakeVariant(paths),
		"Mounts":         dbus.MakeVariant(mounts),
		"Discover":       dbus.MakeVariant(s.Discover),
		"AutoDetach":     dbus.MakeVariant(s.AutoDetach),
		"Encrypted":      dbus.MakeVariant(s.Encrypted),
		"ActivateLVM":    dbus.MakeVariant(s.ActivateLVM),
		"UnmountedFrom":  text(s.UnmountedFrom),
		"AutoRecover":    dbus.MakeVariant(s.AutoRecover),
		"Declared":       dbus.MakeVariant(s.Declared),
		"PassphraseFile": text(s.PassphraseFile),

		"ExtraPaths":          dbus.MakeVariant(extraPaths),
		"Interfaces":          textList(s.Access.Interfaces),
		"InitiatorName":       text(s.Access.InitiatorName),
		"ChapUser":            text(s.Access.CHAPUser),
		"ChapUserIn":          text(s.Access.CHAPUserIn),
		"DiscoveryChapUser":   text(s.Access.DiscoveryCHAPUser),
		"DiscoveryChapUserIn": text(s.Access.DiscoveryCHAPUserIn),
	}
}

func pathProperties(p volume.PathStatus) dict {
	return dict{
		"portal":          text(p.Portal.String()),
		"current_portal":  text(p.CurrentPortal),
		"target":          text(p.Target),
		"lun":             dbus.MakeVariant(p.LUN),
		"interface":       text(p.Interface),
		"state":           text(p.State),
		"disk":            text(p.Disk),
		"since":           microseconds(p.Since),
		"last_error":      text(p.LastError),
		"next_try":        microseconds(p.NextTry),
		"slow_round_trip": dbus.MakeVariant(uint64(p.SlowRoundTrip.Microseconds())),
	}
}

func mountProperties(m volume.MountStatus) dict {
	return dict{
		"directory":  text(m.Directory),
		"fs":         text(m.FS),
		"read_only":  dbus.MakeVariant(m.ReadOnly),
		"block":      dbus.MakeVariant(m.Block),
		"options":    textList(m.Options),
		"state":      text(m.State),
		"last_error": text(m.LastError),
	}
}
