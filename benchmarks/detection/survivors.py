"""Why each mutant that no check catches got away. Mutants are named by how their names end."""

# ruff: noqa: E501 - a table reads best with one row to a line

HARMLESS = {
    "Cache.clear: drop a lock: self._lock": "only a forked child clears a cache, before it has a second thread",
    "Request.__reduce__: share a copy: self._seen.copy()": "`tuple` reads a dict in one step, under the GIL",
    "Sequences.allowed: share a copy: self._places.copy() (2)": "`list` reads a dict in one step, under the GIL",
    "Pool.fill: skip an invalidation: slot.blueprint = None": "the slot's blueprint is out of date already, and never comes back",
    "Pool.current: drop a lock: self._changing": "the face's lock, which it also takes, orders it against every publication",
}  # fmt: skip

_OFFLOAD, _POOL = "offload/test_guards.py::test_", "wrappers/test_guards.py::test_"
_FULL_CACHE = f"{_OFFLOAD}a_full_cache_keeps_its_bound_and_its_count_beside_an_eviction"
_ENGINE = f"{_OFFLOAD}a_child_drops_the_engines_objects_only_if_a_thread_may_have_held_their_locks"
_GOING_BACK = f"{_OFFLOAD}a_row_may_go_back_while_another_thread_adds_rows"
_INTERRUPTED = f"{_POOL}a_replica_whose_clean_up_is_interrupted_is_not_used_again"

# These do harm, but only in a use that no check makes. The benchmark runs the test, which must fail.
HELD_BY_A_TEST = {
    # A processor may change its scores in place, so only our own promise forbids it.
    "BadWords.__call__: share a copy: scores.clone(memory_format=torch.contiguous_format)": "offload/test_bad_words.py::test_both_conventions_ban_what_transformers_does",
    "to_host: share a copy: scores.clone(memory_format=torch.contiguous_format)": "offload/test_cpu_offload.py::test_processors_get_contiguous_scores_of_their_own_and_the_dtype_comes_back",
    # A check does not fill a logits processor's cache while it races it.
    "Cache.get: drop a lock: self._lock": _FULL_CACHE,
    "Cache.put: drop a lock: self._lock": _FULL_CACHE,
    # A check cannot pause a thread inside the grammar engine to fork there, and here it has no pinned memory.
    "Cache.clear: skip an invalidation: self._entries.clear()": _ENGINE,
    "in_engine: return early: visitors.pop()": _ENGINE,
    "_after_fork: skip an invalidation: _compiled.clear()": _ENGINE,
    "_after_fork: skip an invalidation: _tokenizers.clear()": _ENGINE,
    "_grammar.py <module>: skip an invalidation: os.register_at_fork(after_in_child=_after_fork)": _ENGINE,
    "_crossing.py <module>: skip an invalidation: os.register_at_fork(after_in_child=_after_fork)": f"{_OFFLOAD}a_child_neither_uses_nor_frees_its_parents_pinned_buffers",
    # A check makes no shallow copy, and does not share one request's processor between threads.
    "Guided.__copy__: share a copy: copy.copy(self._request)": "offload/test_sharing.py::test_shallow_copies_of_an_unused_instance_serve_different_requests",
    "Request.split: share a copy: self._seen.copy()": _GOING_BACK,
    "Request._remember: share a copy: self._seen.copy()": _GOING_BACK,
    # A check does not reach past a wrapper, or edit its attributes in place.
    "Face._lend: share a copy: copy.copy(value)": f"{_POOL}an_edit_of_a_list_alone_reaches_calls",
    "Face.follow: skip an invalidation: self.lent = None": f"{_POOL}what_was_lent_before_a_change_is_no_longer_watched",
    "Pool.current: drop a lock: self.face.lock": f"{_POOL}a_list_that_is_lent_while_an_edit_is_taken_in_is_watched_too",
    "Pool.current: skip an invalidation: self.face.known = {}": f"{_POOL}an_edit_of_its_dictionary_shows_in_later_reads",
    "Pool.leased: skip an invalidation: self.mend(slot)": "wrappers/test_changes.py::test_a_lease_starts_with_no_truncation_left_over",
    "Pool.attempt: skip an invalidation: self.mend(slot)": f"{_POOL}a_change_does_not_keep_the_last_calls_truncation",
    "Pool.remembered: share a copy: copy.copy(compute(self.fill(slot)))": f"{_POOL}the_cache_holds_nothing_that_a_lease_can_edit",
    # A check sends no KeyboardInterrupt.
    "Pool.mend: skip an invalidation: slot.blueprint = None": _INTERRUPTED,
    "Pool.leased: skip an invalidation: slot.blueprint = None": _INTERRUPTED,
    "Bounded._make_or_wait: drop a lock: self._lock (2)": f"{_POOL}a_waiter_may_be_interrupted_just_as_it_is_served",
    # These need a tokenizer, or a method of its own, that the mutants' subjects do not have.
    "deep_copy: share a copy: copy.deepcopy(backend)": "wrappers/test_drop_in.py::test_a_backend_that_cannot_be_rebuilt_alike_is_deep_copied",
    "Blueprint.__init__: share a copy: copy.copy(record)": "wrappers/test_drop_in.py::test_a_warning_does_not_change_its_pickled_bytes",
    "Pool.read: return early: self._slot()": f"{_POOL}a_tokenizer_that_cannot_be_copied_is_not_called_during_a_read",
    "Pool.attempt: skip an invalidation: slot.settings.restore()": f"{_POOL}a_failed_change_leaves_the_settings_of_a_tokenizer_that_cannot_be_copied",
    "_Proxy.__deepcopy__: share a copy: copy.deepcopy(self.__reduce_ex__(None)[1], memo)": f"{_POOL}a_deep_copy_of_a_guarded_original_shares_nothing_with_it",
    "_rewrapped: share a copy: copy.copy(processor)": "wrappers/test_drop_in.py::test_a_processor_comes_back_as_a_copy_with_no_way_to_the_original",
    # These need a second pause, or a caller who waits, at a line that a check's fixed work does not come to.
    "Pool.attempt: return early: self._slot() as slot": f"{_POOL}under_a_lock_a_call_waits_for_a_change",
    "Pool._publish: drop a lock: self.face.lock": f"{_POOL}a_read_beside_a_change_leaves_no_old_value_behind",
    "Bounded._make_or_wait: drop a lock: self._lock": f"{_POOL}two_first_callers_of_a_pool_of_one_get_the_same_slot",
    "Bounded._serve: drop a lock: self._lock": f"{_POOL}two_slots_that_come_back_at_once_serve_one_waiter_once",
}  # fmt: skip
