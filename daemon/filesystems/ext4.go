package filesystems

import (
	"encoding/binary"
	"fmt"
)

// Offsets and bits of struct ext4_super_block, which ext2 and ext3 share.
const (
	ext4SuperblockOffset = 1024

	ext4LogBlockSize    = 0x18 // s_log_block_size
	ext4MountTime       = 0x2c // s_mtime
	ext4MountCount      = 0x34 // s_mnt_count
	ext4State           = 0x3a // s_state
	ext4FeatureCompat   = 0x5c // s_feature_compat
	ext4FeatureIncompat = 0x60 // s_feature_incompat
	ext4JournalInode    = 0xe0 // s_journal_inum

	ext4StateClean    = 0x1 // EXT4_VALID_FS
	ext4StateErrors   = 0x2 // EXT4_ERROR_FS
	ext4HasJournal    = 0x4 // EXT4_FEATURE_COMPAT_HAS_JOURNAL
	ext4NeedsRecovery = 0x4 // EXT4_FEATURE_INCOMPAT_RECOVER
)

// ext4Mark reads the mark from the disk's first block. The kernel writes all of these fields, and
// waits for the write, before a writable mount returns.
func ext4Mark(start []byte) Mark {
	le := binary.LittleEndian
	super := start[ext4SuperblockOffset:]

	// A mount with a journal sets needs_recovery. One without clears the clean state instead.
	// With a journal, a state that is not clean comes from an e2fsck that left errors, and is no mount.
	hasJournal := ext4IsJournalled(super)
	needsRecovery := le.Uint32(super[ext4FeatureIncompat:])&ext4NeedsRecovery != 0
	clean := le.Uint16(super[ext4State:])&ext4StateClean != 0

	// Neither half would do alone: a full e2fsck resets the count, and the time is in whole seconds.
	id := fmt.Sprintf("%d@%d", le.Uint16(super[ext4MountCount:]), le.Uint32(super[ext4MountTime:]))
	return Mark{Mounted: needsRecovery || (!hasJournal && !clean), ID: id}
}

func ext4IsJournalled(super []byte) bool {
	return binary.LittleEndian.Uint32(super[ext4FeatureCompat:])&ext4HasJournal != 0
}
