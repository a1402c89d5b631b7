package pool

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	core "k8s.io/api/core/v1"
	storage "k8s.io/api/storage/v1"

	"github.com/lund-storage/lund/contrib/kubernetes/pv"
	"github.com/lund-storage/lund/daemon/volume"
)

// The parameters of a StorageClass that are not attributes of its volumes.
const (
	lunsParameter            = "luns"
	fsParameter              = "csi.storage.k8s.io/fstype"
	secretNameParameter      = "csi.storage.k8s.io/node-stage-secret-name"
	secretNamespaceParameter = "csi.storage.k8s.io/node-stage-secret-namespace"
)

// class is a StorageClass of the provisioner.
type class struct {
	*storage.StorageClass
	luns       []lunRange
	secret     *core.SecretReference // nil if there is none
	attributes map[string]string     // those that all its volumes have
}

type lunRange struct{ first, last uint64 }

func parseClass(given *storage.StorageClass) (class, error) {
	c := class{StorageClass: given, attributes: map[string]string{}}
	for _, key := range slices.Sorted(maps.Keys(given.Parameters)) {
		switch {
		case slices.Contains([]string{lunsParameter, fsParameter, secretNameParameter, secretNamespaceParameter}, key):
		case slices.Contains([]string{"lun", "wwid", "extra_paths"}, key):
			return c, fmt.Errorf("parameter %s would be about one disk; give the pool's LUNs as %s", key, lunsParameter)
		case strings.HasPrefix(key, "csi.storage.k8s.io/"):
			return c, fmt.Errorf("parameter %q is not supported", key)
		default:
			c.attributes[key] = given.Parameters[key]
		}
	}
	secret := core.SecretReference{Name: given.Parameters[secretNameParameter], Namespace: given.Parameters[secretNamespaceParameter]}
	switch {
	case strings.Contains(secret.Name+secret.Namespace, "${"):
		return c, errors.New("a pool has one Secret, so its name and namespace cannot be templates")
	case (secret.Name == "") != (secret.Namespace == ""):
		return c, fmt.Errorf("give both %s and %s, or neither", secretNameParameter, secretNamespaceParameter)
	case secret.Name != "":
		c.secret = &secret
	}
	var err error
	c.luns, err = parseRanges(given.Parameters[lunsParameter])
	return c, err
}

func parseRanges(text string) (ranges []lunRange, _ error) {
	number := func(text string) (uint64, error) { return strconv.ParseUint(strings.TrimSpace(text), 10, 64) }
	for part := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, badFirst := number(from)
		last, badLast := number(to)
		if badFirst != nil || badLast != nil || first > last {
			return nil, fmt.Errorf(`parameter %s is %q; it takes numbers and ranges, such as "1-10,15"`, lunsParameter, text)
		}
		ranges = append(ranges, lunRange{first, last})
	}
	return ranges, nil
}

func (c class) has(lun uint64) bool {
	return slices.ContainsFunc(c.luns, func(r lunRange) bool { return r.first <= lun && lun <= r.last })
}

// deletes reports whether a volume is wiped when its claim goes, which is the default of Kubernetes.
func (c class) deletes() bool {
	return c.ReclaimPolicy == nil || *c.ReclaimPolicy == core.PersistentVolumeReclaimDelete
}

func (c class) isExclusive() bool {
	v, _ := pv.Source{Attributes: c.attributes}.Parse() // check reports that
	return v.Exclusive
}

// check reads the class as a volume of it would be read, so that a mistake shows on the claim, and not later on a pod.
func (c class) check(secret map[string]string) (pv.Volume, error) {
	attributes := maps.Clone(c.attributes)
	attributes["lun"] = "0"
	v, err := pv.Source{Attributes: attributes, Secret: secret}.Parse()
	fs := cmp.Or(c.Parameters[fsParameter], v.FS)
	switch {
	case err != nil:
		return v, fmt.Errorf("in the StorageClass: %w", err)
	case fs != "" && !slices.Contains(volume.Filesystems, fs):
		return v, fmt.Errorf("the filesystem is %q; it must be one of %s", fs, strings.Join(volume.Filesystems, ", "))
	case c.deletes() && !v.Exclusive:
		return v, errors.New("only an exclusive volume is safe to wipe; without that, give the class reclaimPolicy: Retain")
	}
	return v, nil
}
