package consensus

// This file lists what hashicorp/raft v1.7.3 does that Heatsink has to work around. Check each item
// before upgrading the library. An item gives the quirk, the code that answers it, and the test that
// pins it. The tests are in this package unless another is named.
//
// # Reads
//
//   - VerifyLeader counts learners, and replies to requests that were sent before the call.
//     Reads.confirmTerm runs its own round.
//     partition: TestLearnerDoesNotConfirmARead, TestReplyThatWasUnderWayDoesNotConfirmALaterRead.
//   - CommitIndex is stale on a new leader, whose first entry never reaches the state machine.
//     Group.LeaderChanged commits an entry, and commitIndex waits for it.
//     partition: TestNewLeaderReadsOnlyOnceItHasCommitted.
//   - Heartbeats carry no commit index, so a follower applies the last write late.
//     Heartbeats.passToRaft makes up an append that carries it.
//     partition: TestFollowerReadNeedsNoCommitTimer.
//
// # Elections
//
//   - Each group has its own heartbeats and timers, which keep an idle node busy. The timers are
//     slowed, outbox.AppendEntries answers the heartbeats, and Heartbeats and Elections do their work.
//     TestIdleGroupSendsNoRaftHeartbeatsAndKeepsItsLeader,
//     TestPollIsWonOverLinksThatAreSlowerThanItsFirstWait.
//   - An idle leader sends each follower an empty append whenever its commit timer fires.
//     outbox.AppendEntries answers those that could show nothing new.
//     TestIdleLeaderChecksAFollowersLogSeldomUnlessALinkChanges.
//   - With its heartbeats answered locally, a leader never steps down. Elections.CheckQuorum makes it.
//     partition: TestLeaderWithoutAMajorityStepsDownInItsTermAndAnswersItsWriters.
//   - Pre-vote is silently off unless the transport implements WithPreVote, as outbox does.
//     TestRaftsOwnElectionCanGetAPreVote.
//   - A candidate asks each voter only once. outbox.vote asks an absent one again.
//     partition: TestVoterThatWasBrieflyAbsentIsAskedAgainInTheSameTerm.
//   - A voter refuses a candidate that its own log does not list yet. receiveVote hides the id.
//     TestVoteGoesToACandidateThatTheLogDoesNotListYet.
//   - A new group must hold an election, even if all its replicas know who is to lead. outbox.RequestVote
//     grants the votes for the term that a split has reserved (unopposed.go).
//     partition: TestPiecesAreLedAsNamedWithoutAnElection, TestANamedLeaderThatRestartsDoesNotTakeItsTermAgain.
//   - A vote is stored in two writes, which a crash can tear apart. raftlog.Votes makes them one.
//     raftlog: TestCrashBetweenTheHalvesOfAVoteLeavesTheOldVote.
//
// # Leadership transfers
//
//   - TimeoutNow has no term, so a late one starts an election. outbox.TimeoutNow adds the term.
//     TestLateTimeoutNowStartsNoElection.
//   - A candidate ignores TimeoutNow, and may stay a candidate after it has lost.
//     Elections.Campaign first makes it a follower.
//     TestReplicaThatLostAnElectionCanBeHandedTheLead.
//   - A leader refuses entries for as long as a transfer is unfinished. askToLead and
//     outbox.TimeoutNow bound that time.
//     partition: TestWritesGoOnAfterAHandOverWhoseElectionNeverArrives,
//     TestReadsGoOnAfterAHandOverThatIsNeverAnswered.
//
// # Replication
//
//   - The leader syncs an entry before it replicates it. logStore.StoreLogs returns early.
//     partition: TestLeaderReplicatesBesideItsSyncButCommitsOnlyAfterIt.
//   - The leader has one append under way to each follower, or else a pipeline that stalls after a
//     failure. Followers.sendAhead sends entries before raft asks, and outbox.useAhead shortens raft's
//     request, which raft reads again afterwards.
//     TestOverlappingEntriesEachTakeOneRoundTrip, TestEntryThatWasSentAheadAndLostIsSentAgain.
//   - After a failed append the leader backs off for up to ten seconds. outbox.persist hides failures.
//     TestAppendToAnAbsentPeerWaitsInsteadOfBackingOff.
//   - A follower commits up to the end of its own log, past what the append has checked.
//     appendRequest caps the commit index.
//     TestCommitIndexCoversOnlyEntriesThatWereChecked.
//   - Entries with the same index and term are taken to be the same, which a disk that was rolled
//     back makes untrue. comparer checks their fingerprints.
//     internal/node: TestARollbackThatNobodyCouldKnowOfGivesOneAnswerAndKeepsTheOther.
//
// # Members
//
//   - A follower's progress is not shown, and neither AddVoter nor a transfer checks its target.
//     Followers tracks progress for the caller to check.
//     partition: TestUnsafeChangesAreRefused.
//   - A member is sent its own removal, and may be the only one to get it. The outbox withholds it.
//     TestRemovalThatReachesNoOtherVoterLeavesThemAbleToElect.
//   - A removed follower keeps running. The answers to its polls go to Config.Learn.
//     partition: TestReplicaRemovedWhileAwayFindsOutFromItsPeers.
//
// # Snapshots, starting and stopping
//
//   - Installing a snapshot blocks the group, accepts one that is older than the state, and can loop
//     for ever on a deposed leader's log. Raft sees only markers, the caller installs the data with
//     the group stopped, and logStore.dropIfSuperseded clears the log.
//     partition: TestAppendsGoOnAfterASnapshot, TestBadSnapshotsChangeNothing.
//   - Truncation counts entries and ignores the followers. It is off, and the caller truncates.
//     partition: TestLogIsTruncatedByBytesOnlyOnceItsEffectsAreSynced.
//   - Raft's goroutines run before NewRaft has returned. logStore.mayReturnEarly allows for that.
//     TestLogStoresWhatRaftAppendsWhileItIsBeingStarted.
//   - Shutdown does not wait for a goroutine that reads the log. stoppableLog keeps it from the store.
//     TestRaftCannotReadTheStoreOnceItsGroupHasStopped.
//   - A future may never be answered after Shutdown. No caller waits on one directly (outcome).
//     partition: TestEveryWriteIsAnsweredWhenAHostStops.
