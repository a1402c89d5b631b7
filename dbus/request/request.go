// Package request turns options that were parsed by the table into the Go client's. It leaves
// out those that were not given, so that lund's configuration decides the defaults.
package request

import (
	"cmp"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
	"github.com/lund-storage/lund/dbus/client"
)

// Attach returns the options of an attach.
func Attach(r *option.Request) client.AttachOptions {
	c := Disk(r).Connection
	options := client.AttachOptions{
		MinPaths:      volume.IfGiven(r.Has("min_paths"), r.Wait.MinPaths),
		Grace:         volume.IfGiven(r.Has("grace"), r.Wait.Grace),
		Timeout:       Timeout(r),
		ReadOnly:      r.Spec.ReadOnly,
		Exclusive:     r.Spec.Exclusive,
		WWID:          c.WWID,
		CHAP:          c.CHAP,
		DiscoveryCHAP: c.DiscoveryCHAP,
		Discover:      c.Discover,
		Interfaces:    c.Interfaces,
		InitiatorName: c.InitiatorName,
		ExtraPaths:    c.ExtraPaths,
		RideOut:       rideOut(r),
		Persistent:    r.Spec.Persistent,
		Labels:        r.Spec.Labels,
		Directory:     r.Mount.Directory,
		Mount:         Mount(r).MountSettings,
		AutoDetach:    r.Spec.AutoDetach,
		NoDiscover:    r.Has("discover") && !r.Spec.Discover,
		NoPersistent:  r.Has("persistent") && !r.Spec.Persistent,
		NoAutoDetach:  r.Has("auto_detach") && !r.Spec.AutoDetach,
		KeepExisting:  r.KeepExisting,
		Passphrase:    passphrase(r),
		ActivateLVM:   activateLVM(r),
		AutoRecover:   autoRecover(r),
	}
	if r.Has("takeover") {
		options.Takeover = client.Takeover(r.Wait.Takeover.String())
	}
	return options
}

// Disk returns the LUN, and how to reach it.
func Disk(r *option.Request) client.Disk {
	disk := client.Disk{Target: r.Spec.Target, LUN: r.Spec.LUN, Connection: client.Connection{
		WWID:          r.Spec.WWID,
		CHAP:          chap(r.HasCHAP(), r.Spec.CHAP),
		DiscoveryCHAP: chap(r.HasDiscoveryCHAP(), r.Spec.DiscoveryCHAP),
		Discover:      r.Spec.Discover,
		Interfaces:    r.Spec.Interfaces,
		InitiatorName: r.Spec.InitiatorName,
	}}
	for _, portal := range r.Spec.Portals {
		disk.Portals = append(disk.Portals, portal.String())
	}
	if r.Has("extra_paths") {
		disk.ExtraPaths = []client.ExtraPath{} // unlike nil, this clears them
	}
	for _, path := range r.ExtraPaths {
		disk.ExtraPaths = append(disk.ExtraPaths, client.ExtraPath{Portal: path.Portal.String(), Target: path.Target, LUN: path.LUN})
	}
	return disk
}

// Update returns the options of an update.
func Update(r *option.Request) client.UpdateOptions {
	disk := Disk(r)
	return client.UpdateOptions{
		Portals:       disk.Portals,
		Discover:      volume.IfGiven(r.Has("discover"), r.Spec.Discover),
		ExtraPaths:    disk.ExtraPaths,
		CHAP:          disk.CHAP,
		DiscoveryCHAP: disk.DiscoveryCHAP,
		RideOut:       rideOut(r),
		Persistent:    volume.IfGiven(r.Has("persistent"), r.Spec.Persistent),
		Labels:        r.Spec.Labels,
		Timeout:       Timeout(r),
		ActivateLVM:   activateLVM(r),
		AutoRecover:   autoRecover(r),
		Passphrase:    passphrase(r),
		OldPassphrase: client.Secret(r.OldPassphrase),
	}
}

// Mount returns the options of a mount.
func Mount(r *option.Request) client.MountOptions {
	m := r.Mount
	return client.MountOptions{
		MountSettings: client.MountSettings{
			FS: m.FS, Format: m.Format, Options: m.Options, Block: m.Block,
			NonEmpty: m.NonEmpty, Once: m.Once, AssumeUnmounted: m.AssumeUnmounted,
		},
		ReadOnly:     r.Spec.ReadOnly,
		Timeout:      Timeout(r),
		KeepExisting: r.KeepExisting,
	}
}

// Adopt returns the options of an adoption.
func Adopt(r *option.Request) client.AdoptOptions {
	return client.AdoptOptions{RideOut: rideOut(r), Persistent: r.Spec.Persistent, Labels: r.Spec.Labels, Timeout: Timeout(r)}
}

// LUNs returns the options of the list of a target's LUNs that follows a discovery.
func LUNs(r *option.Request) client.DiscoverOptions {
	options := Discover(r)
	options.CHAP = Disk(r).CHAP
	return options
}

// Discover returns the options of a discovery, which takes the credentials for sessions if it has none of its own.
func Discover(r *option.Request) client.DiscoverOptions {
	c := Disk(r).Connection
	return client.DiscoverOptions{
		CHAP:          cmp.Or(c.DiscoveryCHAP, c.CHAP),
		Interface:     r.Interface,
		InitiatorName: c.InitiatorName,
		Timeout:       Timeout(r),
	}
}

// Timeout returns the timeout of any call.
func Timeout(r *option.Request) *time.Duration {
	return volume.IfGiven(r.Has("timeout"), r.Wait.Timeout)
}

// rideOut relies on volume.Forever and client.Forever being the same number.
func rideOut(r *option.Request) *time.Duration {
	return volume.IfGiven(r.Has("ride_out"), time.Duration(r.Spec.RideOut))
}

func chap(given bool, c volume.CHAP) *client.CHAP {
	return volume.IfGiven(given, client.CHAP{
		User: c.User, Secret: client.Secret(c.Secret), UserIn: c.UserIn, SecretIn: client.Secret(c.SecretIn),
	})
}

// passphrase names the file if there is one, since lund needs that at boot.
func passphrase(r *option.Request) client.Passphrase {
	if r.Passphrase.File != "" {
		return client.Passphrase{File: r.Passphrase.File}
	}
	return client.Passphrase{Text: client.Secret(r.Passphrase.Text)}
}

func activateLVM(r *option.Request) *bool {
	return volume.IfGiven(r.Has("activate_lvm"), r.Spec.Layers.ActivateLVM)
}

func autoRecover(r *option.Request) *bool {
	return volume.IfGiven(r.Has("auto_recover"), r.Spec.Layers.AutoRecover)
}
