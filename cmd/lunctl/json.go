package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/lund-storage/lund/daemon/blocktree"
	"github.com/lund-storage/lund/daemon/doctor"
	"github.com/lund-storage/lund/dbus/client"
)

// Scripts depend on these keys. Lists and dictionaries are never null.

type volumeJSON struct {
	Name           string            `json:"name"`
	Target         string            `json:"target"`
	LUN            uint64            `json:"lun"`
	Portals        []string          `json:"portals"`
	Discover       bool              `json:"discover"`
	WWID           string            `json:"wwid"`
	Device         string            `json:"device"`
	Size           uint64            `json:"size"`
	ReadOnly       bool              `json:"read_only"`
	Exclusive      bool              `json:"exclusive"`
	Holder         string            `json:"holder"`
	Keys           []string          `json:"keys"`
	Persistent     bool              `json:"persistent"`
	Labels         map[string]string `json:"labels"`
	RideOut        string            `json:"ride_out"`
	RideOutInForce string            `json:"ride_out_in_force"`
	State          client.State      `json:"state"`
	Health         client.Health     `json:"health"`
	Reason         string            `json:"reason"`
	PathsUp        int               `json:"paths_up"`
	PathsWanted    int               `json:"paths_wanted"`
	Paths          []pathJSON        `json:"paths"`
	Mounts         []mountJSON       `json:"mounts"`
	AutoDetach     bool              `json:"auto_detach"`
	UnmountedFrom  string            `json:"unmounted_from"`
	Encrypted      bool              `json:"encrypted"`
	ActivateLVM    bool              `json:"activate_lvm"`
	AutoRecover    bool              `json:"auto_recover"`
	Declared       bool              `json:"declared"`
	PassphraseFile string            `json:"passphrase_file"`

	ExtraPaths          []extraPathJSON `json:"extra_paths"`
	Interfaces          []string        `json:"interfaces"`
	InitiatorName       string          `json:"initiator_name"`
	CHAPUser            string          `json:"chap_user"`
	CHAPUserIn          string          `json:"chap_user_in"`
	DiscoveryCHAPUser   string          `json:"discovery_chap_user"`
	DiscoveryCHAPUserIn string          `json:"discovery_chap_user_in"`
}

type extraPathJSON struct {
	Portal string  `json:"portal"`
	Target string  `json:"target"`
	LUN    *uint64 `json:"lun"`
}

// attachedJSON is the result of an attach or an adoption.
type attachedJSON struct {
	volumeJSON
	outcome
}

type errorJSON struct {
	Kind    client.Kind `json:"kind"`
	Message string      `json:"message"`
}

type failureJSON struct {
	Error *errorJSON `json:"error"`
}

type drainJSON struct {
	Portal    string `json:"portal"`
	Interface string `json:"interface"`
}

// statusJSON is one volume by name, for which there is time to ask lsblk.
type statusJSON struct {
	volumeJSON
	Stack []deviceJSON `json:"stack"`
}

type deviceJSON struct {
	Name     string       `json:"name"`
	Device   string       `json:"device"`
	Type     string       `json:"type"`
	Mounts   []string     `json:"mounts"`
	Children []deviceJSON `json:"children"`
}

func newStackJSON(devices []blocktree.Device) []deviceJSON {
	rows := make([]deviceJSON, len(devices))
	for i, d := range devices {
		rows[i] = deviceJSON{d.Name, d.Kernel, d.Type, append([]string{}, d.Mounts...), newStackJSON(d.Children)}
	}
	return rows
}

type mountJSON struct {
	Directory string            `json:"directory"`
	FS        string            `json:"fs"`
	ReadOnly  bool              `json:"read_only"`
	Block     bool              `json:"block"`
	Options   []string          `json:"options"`
	State     client.MountState `json:"state"`
	LastError string            `json:"last_error"`
}

type pathJSON struct {
	Portal        string           `json:"portal"`
	CurrentPortal string           `json:"current_portal"`
	Target        string           `json:"target"`
	LUN           uint64           `json:"lun"`
	Interface     string           `json:"interface"`
	State         client.PathState `json:"state"`
	Disk          string           `json:"disk"`
	Since         *time.Time       `json:"since"`
	LastError     string           `json:"last_error"`
	NextTry       *time.Time       `json:"next_try"`
	Slow          bool             `json:"slow"`
}

type eventJSON struct {
	Event client.EventType `json:"event"`
	Time  *time.Time       `json:"time"`
	volumeJSON
}

type targetJSON struct {
	Target  string     `json:"target"`
	Portals []string   `json:"portals"`
	LUNs    []lunJSON  `json:"luns,omitzero"` // only with --luns
	Error   *errorJSON `json:"error,omitempty"`
}

type lunJSON struct {
	LUN     uint64 `json:"lun"`
	Size    uint64 `json:"size"`
	WWID    string `json:"wwid"`
	Vendor  string `json:"vendor"`
	Model   string `json:"model"`
	Content string `json:"content"`
	Holder  string `json:"holder"`
	Parked  bool   `json:"parked"`
	Volume  string `json:"volume"`
	Problem string `json:"problem"`
}

type findingJSON struct {
	Check   string         `json:"check"`
	Verdict client.Verdict `json:"verdict"`
	Detail  string         `json:"detail"`
}

type diagnosisJSON struct {
	Check   string         `json:"check"`
	Verdict doctor.Verdict `json:"verdict"`
	Code    string         `json:"code"`
	Detail  string         `json:"detail"`
	Advice  string         `json:"advice"`
}

type leakJSON struct {
	ID     string `json:"id"`
	Kind   string `json:"kind"`
	Target string `json:"target"`
	Portal string `json:"portal"`
	WWID   string `json:"wwid"`
	Detail string `json:"detail"`
}

func newVolumeJSON(v client.Volume) volumeJSON {
	labels := map[string]string{}
	maps.Copy(labels, v.Labels)
	paths := make([]pathJSON, len(v.Paths))
	for i, p := range v.Paths {
		paths[i] = pathJSON{
			Portal: p.Portal, CurrentPortal: p.CurrentPortal, Target: p.Target, LUN: p.LUN, Interface: p.Interface,
			State: p.State, Disk: p.Disk, Since: timeJSON(p.Since), LastError: p.LastError, NextTry: timeJSON(p.NextTry),
			Slow: p.SlowRoundTrip > 0,
		}
	}
	mounts := make([]mountJSON, len(v.Mounts))
	for i, m := range v.Mounts {
		mounts[i] = mountJSON{
			Directory: m.Directory, FS: m.FS, ReadOnly: m.ReadOnly, Block: m.Block,
			Options: append([]string{}, m.Options...), State: m.State, LastError: m.LastError,
		}
	}
	extraPaths := make([]extraPathJSON, len(v.ExtraPaths))
	for i, path := range v.ExtraPaths {
		extraPaths[i] = extraPathJSON(path)
	}
	return volumeJSON{
		Name: v.Name, Target: v.Target, LUN: v.LUN, Portals: append([]string{}, v.Portals...),
		WWID: v.WWID, Device: v.Device, Size: v.Size, ReadOnly: v.ReadOnly, Persistent: v.Persistent, Labels: labels,
		Exclusive: v.Exclusive, Holder: v.Holder, Keys: append([]string{}, v.Keys...),
		RideOut: v.RideOut, RideOutInForce: v.RideOutInForce,
		State: v.State, Health: v.Health, Reason: v.Reason,
		PathsUp: v.PathsUp, PathsWanted: v.PathsWanted, Paths: paths,
		Mounts: mounts, Discover: v.Discover, AutoDetach: v.AutoDetach, UnmountedFrom: v.UnmountedFrom,
		Encrypted: v.Encrypted, ActivateLVM: v.ActivateLVM, AutoRecover: v.AutoRecover, Declared: v.Declared, PassphraseFile: v.PassphraseFile,
		ExtraPaths: extraPaths, Interfaces: append([]string{}, v.Interfaces...), InitiatorName: v.InitiatorName,
		CHAPUser: v.CHAPUser, CHAPUserIn: v.CHAPUserIn, DiscoveryCHAPUser: v.DiscoveryCHAPUser, DiscoveryCHAPUserIn: v.DiscoveryCHAPUserIn,
	}
}

func newVolumesJSON(volumes []client.Volume) []volumeJSON {
	rows := make([]volumeJSON, len(volumes))
	for i, v := range volumes {
		rows[i] = newVolumeJSON(v)
	}
	return rows
}

func newTargetsJSON(targets []client.Target) []targetJSON {
	rows := make([]targetJSON, len(targets))
	for i, target := range targets {
		rows[i] = targetJSON{Target: target.Name, Portals: append([]string{}, target.Portals...)}
	}
	return rows
}

func newFindingsJSON(findings []client.Finding) []findingJSON {
	rows := make([]findingJSON, len(findings))
	for i, f := range findings {
		rows[i] = findingJSON{f.Check, f.Verdict, f.Detail}
	}
	return rows
}

func timeJSON(t time.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return new(t.UTC().Truncate(time.Microsecond))
}

func (a *app) printJSON(value any) error     { return a.encodeJSON(value, "  ") }
func (a *app) printJSONLine(value any) error { return a.encodeJSON(value, "") }

func (a *app) encodeJSON(value any, indent string) error {
	var raw, safe strings.Builder
	encoder := json.NewEncoder(&raw)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return failure(client.Failed, "cannot make JSON: %v", err)
	}
	// encoding/json lets the 8-bit controls through, and terminals obey them.
	for _, r := range raw.String() {
		if r == '\n' || unicode.IsPrint(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	return a.print(safe.String())
}
