package fencing

import "slices"

// maxRecentKeys bounds the keys of failed claims that a record keeps. One of them can still win the
// LUN if its PREEMPT timed out. Forgetting such a key only makes the next attach need a takeover.
const maxRecentKeys = 8

// Self is what a host knows of itself on one LUN.
type Self struct {
	Tag HostTag
	// Keys are the keys that the host's record says it may have left on the LUN, oldest first.
	Keys []Key
}

// Owns reports whether the key is one of this host's, parked or not. The host id in a key proves
// nothing, since another host can have the same one.
func (s Self) Owns(key Key) bool {
	return slices.ContainsFunc(s.Keys, func(own Key) bool { return key == own || key == own.Parked() })
}

// mayHaveLeft reports whether the key could be this host's although its record does not list it.
// Earlier releases dropped a volume's key from its record at each reboot.
func (s Self) mayHaveLeft(key Key) bool {
	return len(s.Keys) == 0 && key.hasPrefixOf(s.Tag)
}

// with adds a key. It forgets the oldest ones, but never the one that holds the LUN.
func (s Self) with(key, holder Key) Self {
	all := append(slices.Clone(s.Keys), key)
	var kept []Key
	for i, own := range all {
		isRecent := len(all)-i <= maxRecentKeys
		holds := holder == own || holder == own.Parked()
		if isRecent || holds {
			kept = append(kept, own)
		}
	}
	return Self{Tag: s.Tag, Keys: kept}
}
