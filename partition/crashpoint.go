package partition

// CrashPoint names a moment at which tests stop a node.
type CrashPoint string

const (
	beforeAppend    CrashPoint = "append/before"
	afterAppend     CrashPoint = "append/after"
	beforeApply     CrashPoint = "apply/before"
	afterApply      CrashPoint = "apply/after"
	beforeTruncate  CrashPoint = "truncate/before"
	afterTruncate   CrashPoint = "truncate/after"
	sendingSnapshot CrashPoint = "snapshot/sending"
	beforeInstall   CrashPoint = "snapshot/before-install"
	afterInstall    CrashPoint = "snapshot/after-install"
	beforeSplit     CrashPoint = "split/before-commit"
	afterSplit      CrashPoint = "split/after-commit"
	pieceStarted    CrashPoint = "split/piece-started"
	mergeBegun      CrashPoint = "merge/begun"
	mergeFrozen     CrashPoint = "merge/frozen"
	beforeMerge     CrashPoint = "merge/before-commit"
	afterMerge      CrashPoint = "merge/after-commit"
	beforeFreeze    CrashPoint = "freeze/before-commit"
	afterFreeze     CrashPoint = "freeze/after-commit"
	beforeBucket    CrashPoint = "bucket/before-commit"
	afterBucket     CrashPoint = "bucket/after-commit"
	beforeRemove    CrashPoint = "remove/before"
	afterRemove     CrashPoint = "remove/after"
)

// CrashPoints returns all that Config.Reached may be told of.
func CrashPoints() []CrashPoint {
	return []CrashPoint{
		beforeAppend, afterAppend, beforeApply, afterApply, beforeTruncate, afterTruncate,
		sendingSnapshot, beforeInstall, afterInstall, beforeSplit, afterSplit, pieceStarted,
		mergeBegun, mergeFrozen, beforeMerge, afterMerge, beforeFreeze, afterFreeze,
		beforeBucket, afterBucket, beforeRemove, afterRemove,
	}
}

func (c *Config) reached(point CrashPoint) {
	if c.Reached != nil {
		c.Reached(point)
	}
}
