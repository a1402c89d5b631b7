// Package preview says what a call would change, for a dry run and for the journal. Each preview
// is a line for each change, or a refusal that lund can foresee without asking the array.
package preview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lund-storage/lund/daemon/layer/lun/lunplan"
	"github.com/lund-storage/lund/daemon/layer/mounts/mountplan"
	"github.com/lund-storage/lund/daemon/lifecycle"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

var errNotFound = volume.Errorf(volume.NotFound, "there is no such volume")

// Volume is what lund knows by a name.
type Volume struct {
	Name   string
	Record *records.Record // nil if there is none that could be read
	Status volume.Status   // zero if the name is not listed
}

// Attach previews an attach.
func (v Volume) Attach(spec volume.Spec) (changes []string, err error) {
	rec := v.Record
	err = spec.Check()
	switch {
	case err != nil:
		return nil, err
	case rec == nil || rec.Phase.State() == volume.Detaching:
		rec = new(records.Record)
		changes = []string{fmt.Sprintf("attach LUN %d of %s", spec.LUN, spec.Target)}
	default:
		changes, err = reattach(*rec, spec)
	}
	if err == nil && spec.Mount != nil {
		var more []string
		more, err = v.mount(*rec, *spec.Mount)
		changes = append(changes, more...)
	}
	return changes, volume.Cannot("attach", spec.Name, err)
}

func reattach(rec records.Record, spec volume.Spec) ([]string, error) {
	err := cmp.Or(lifecycle.CheckSameVolume(rec, rec.LUN.WWID, spec), lunplan.CheckNotFenced(rec))
	if rec.Phase == records.Dormant {
		return slices.Insert(volume.Differences(rec.Spec, lifecycle.Woken(rec, spec).Spec), 0, "attach the dormant volume"), err
	}
	changes := volume.Differences(rec.Spec, spec.ChangeOf(rec.Spec).Apply(rec.Spec))
	if rec.Phase == records.Attaching {
		changes = slices.Insert(changes, 0, "finish the attach")
	}
	return changes, cmp.Or(err, lifecycle.CheckFixedSettings(rec.Spec, spec))
}

// Update previews an update. Only the disk could say whether it has a passphrase already, so that always counts as a change.
func (v Volume) Update(change volume.Change) ([]string, error) {
	rec := v.Record
	if rec == nil {
		return nil, volume.Cannot("update", v.Name, errNotFound)
	}
	next := change.Apply(rec.Spec)
	changes, err := volume.Differences(rec.Spec, next), cmp.Or(lunplan.CheckNotFenced(*rec), next.Check())
	if change.Passphrase != nil {
		changes, err = append(changes, "change the passphrase"), cmp.Or(err, lifecycle.CheckTakesPassphrase(*rec, change))
	}
	return changes, volume.Cannot("update", v.Name, err)
}

// Repair previews a repair, which only brings forward what lund would do anyway.
func (v Volume) Repair() ([]string, error) {
	if v.Name != "" && v.Status.Name == "" {
		return nil, volume.Cannot("repair", v.Name, errNotFound)
	}
	return nil, nil
}

// Detach previews a detach.
func (v Volume) Detach(options volume.Detach) (changes []string, _ error) {
	rec := v.Record
	switch {
	case rec == nil && v.Status.Name != "":
		return []string{"forget the record that cannot be read"}, nil
	case rec == nil:
		return nil, volume.CheckName(v.Name)
	}
	for _, m := range rec.Mounts {
		switch {
		case m.Dormant || rec.Phase != records.Attached:
		case options.Unmount || options.Force:
			changes = append(changes, "unmount "+m.Directory)
		default:
			return nil, volume.Cannot("detach", rec.Spec.Name, volume.Errorf(volume.Busy, "it is mounted on %s", volume.Quote(m.Directory)))
		}
	}
	changes = append(changes, "detach")
	if options.Force {
		changes[len(changes)-1] = "detach by force"
	}
	if options.Release && rec.Spec.Exclusive {
		changes = append(changes, "release the LUN")
	}
	return changes, nil
}

// Mount previews a mount.
func (v Volume) Mount(m volume.Mount) ([]string, error) {
	rec := v.Record
	err := m.Check()
	switch {
	case err != nil:
		return nil, err
	case rec == nil || !rec.Phase.GoingUp():
		return nil, volume.Cannot("mount", v.Name, volume.Errorf(volume.NotFound, "it is not attached"))
	}
	changes, err := v.mount(*rec, m)
	return changes, volume.Cannot("mount", v.Name, cmp.Or(lunplan.CheckNotFenced(*rec), err))
}

func (v Volume) mount(rec records.Record, m volume.Mount) (changes []string, _ error) {
	next := rec.Clone()
	added, err := next.AddMount(m)
	if added && m.Format && rec.Filesystem.Type == "" {
		changes = append(changes, "format the disk if it is blank")
	}
	isMissing := slices.ContainsFunc(v.Status.Mounts, func(now volume.MountStatus) bool {
		return now.Directory == m.Directory && now.State != volume.Mounted
	})
	if added || isMissing || err != nil {
		return append(changes, "mount on "+m.Directory), err
	}
	old := rec.Mounts[slices.IndexFunc(rec.Mounts, func(old records.Mount) bool { return old.Directory == m.Directory })]
	options := volume.OverrideOptions(old.Options, m.Options)
	if m.KeepExisting || volume.SameSet(options, old.Options) {
		return nil, nil
	}
	return []string{fmt.Sprintf("remount %s with %s", m.Directory, strings.Join(options, ","))}, nil
}

// Unmount previews an unmount. It takes the statuses of all volumes, since a directory names none.
func Unmount(statuses []volume.Status, directory string) (changes []string, _ error) {
	for _, status := range statuses {
		isHere := func(m volume.MountStatus) bool { return m.Directory == directory }
		if !slices.ContainsFunc(status.Mounts, isHere) {
			continue
		}
		changes = append(changes, "unmount "+directory)
		anotherStays := slices.ContainsFunc(status.Mounts, func(m volume.MountStatus) bool { return !isHere(m) && m.State != volume.MountDormant })
		if status.AutoDetach && !anotherStays {
			changes = append(changes, "detach "+status.Name)
		}
	}
	return volume.Unique(changes), volume.CheckDirectory(directory)
}

// Resize previews a resize. sizeNow asks the target.
func (v Volume) Resize(sizeNow func() (uint64, error)) (changes []string, _ error) {
	rec := v.Record
	if rec == nil {
		return nil, volume.Cannot("resize", v.Name, errNotFound)
	}
	size, err := sizeNow()
	if size > rec.LUN.Size {
		changes = append(changes, fmt.Sprintf("grow the device from %d to %d bytes", rec.LUN.Size, size))
	}
	fs := rec.Filesystem
	if fs.Type != "" && !fs.Grow && fs.FittedTo < size && !rec.Spec.ReadOnly {
		changes = append(changes, "have the filesystem fill the device")
	}
	return changes, err
}

// Recover previews a recovery.
func (v Volume) Recover() (changes []string, _ error) {
	rec := v.Record
	if rec == nil {
		return nil, volume.Cannot("recover", v.Name, errNotFound)
	}
	for _, m := range v.Status.Mounts {
		if m.State == volume.MountFailed {
			changes = append(changes, "mount "+m.Directory+" again")
		}
	}
	return changes, volume.Cannot("recover", v.Name, cmp.Or(lunplan.CheckNotFenced(*rec), mountplan.CheckRecoverable(*rec)))
}

// Trim previews a trim.
func (v Volume) Trim() ([]string, error) {
	rec := v.Record
	if rec == nil {
		return nil, volume.Cannot("trim", v.Name, errNotFound)
	}
	return []string{"trim the filesystem"}, volume.Cannot("trim", v.Name, mountplan.CheckTrimmable(*rec))
}

// RemoveLeaks previews the removal of some of the leaks.
func RemoveLeaks(leaks []volume.Leak, ids []string) (changes []string) {
	for _, leak := range leaks {
		if slices.Contains(ids, leak.ID) {
			changes = append(changes, "remove "+leak.ID)
		}
	}
	return changes
}
