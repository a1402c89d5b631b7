package hints

// IsPath reports whether lund scanned the disk at this place, as the kernel spells it, to be a path of a map.
func (h *Hints) IsPath(session int, lun uint64) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.paths[place{session, lun}] != nil
}
