package pv

import "regexp"

// kubelet publishes a filesystem on the first kind of path, and a raw device on the second.
var published = regexp.MustCompile(`/volumes/kubernetes\.io~csi/([^/]+)/mount$|/volumeDevices/publish/([^/]+)/[^/]+$`)

// NameIn returns the name of the PersistentVolume that kubelet publishes on a path, or "". CSI has no other way to learn it.
func NameIn(path string) string {
	if match := published.FindStringSubmatch(path); match != nil {
		return match[1] + match[2]
	}
	return ""
}
