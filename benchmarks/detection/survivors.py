"""Why each mutant that no check catches got away. Mutants are named by how their names end."""

# ruff: noqa: E501 - a table reads best with one row to a line

HARMLESS = {
    "Cache.clear: drop a lock: self._lock": "only a forked child clears a cache, before it has a second thread",
    "Request.__reduce__: share a copy: self._seen.copy()": "`tuple` reads a dict in one step, under the GIL",
    "Sequences.allowed: share a copy: self._places.copy() (2)": "`list` reads a dict in one step, under the GIL",
    "Master.take_turns: drop a lock: self.lock": "`refresh` reads the one field and sets the other in a step that the GIL does not split",
}  # fmt: skip

_OFFLOAD, _POOL = "offload/test_guards.py::test_", "wrappers/test_guards.py::test_"
_FULL_CACHE = f"{_OFFLOAD}a_full_cache_keeps_its_bound_and_its_count_beside_an_eviction"
_ENGINE = f"{_OFFLOAD}a_child_drops_the_engines_objects_only_if_a_thread_may_have_held_their_locks"
_GOING_BACK = f"{_OFFLOAD}a_row_may_go_back_while_another_thread_adds_rows"
_MASTER = "wrappers/test_master.py::test_"

# These do harm, but only in a use that no check makes. The benchmark runs the test, which must fail.
HELD_BY_A_TEST = {
    # A processor may change its scores in place, so only our own promise forbids it.
    "BadWords.__call__: share a copy: scores.clone(memory_format=torch.contiguous_format)": "offload/test_bad_words.py::test_both_conventions_ban_what_transformers_does",
    "to_host: share a copy: scores.clone(memory_format=torch.contiguous_format)": "offload/test_cpu_offload.py::test_processors_get_contiguous_scores_of_their_own_and_the_dtype_comes_back",
    # A flood of requests evicts nothing from these caches, since all have the one grammar.
    "Cache.get: drop a lock: self._lock": _FULL_CACHE,
    "Cache.put: drop a lock: self._lock": _FULL_CACHE,
    # These matter only if the engine's own lock is held at the instant of a fork, or with pinned memory.
    "Cache.clear: skip an invalidation: self._entries.clear()": _ENGINE,
    "in_engine: return early: visitors.pop()": _ENGINE,
    "_after_fork: skip an invalidation: _compiled.clear()": _ENGINE,
    "_after_fork: skip an invalidation: _tokenizers.clear()": _ENGINE,
    "_grammar.py <module>: skip an invalidation: os.register_at_fork(after_in_child=_after_fork)": _ENGINE,
    "_crossing.py <module>: skip an invalidation: os.register_at_fork(after_in_child=_after_fork)": f"{_OFFLOAD}a_child_neither_uses_nor_frees_its_parents_pinned_buffers",
    # A check copies a processor only once it is in use, and does not share one request's between threads.
    "Guided.__copy__: share a copy: copy.copy(self._request)": "offload/test_sharing.py::test_shallow_copies_of_an_unused_instance_serve_different_requests",
    "Request.split: share a copy: self._seen.copy()": _GOING_BACK,
    "Request._remember: share a copy: self._seen.copy()": _GOING_BACK,
    # A check adds no token twice, and sends none of the mutants' subjects to the master.
    "restorable: return early: log.is_frozen = False": "wrappers/test_nothing_is_lost.py::test_an_added_token_is_matched_as_on_the_raw_tokenizer_after_its_normalizer_is_edited",
    "deep_copy: share a copy: copy.deepcopy(backend)": "wrappers/test_drop_in.py::test_where_cheap_replicas_would_lose_the_special_flag_the_pool_makes_deep_copies",
    "deep_copy: skip an invalidation: restore(clone, {'added': state_of(backend)['added']})": f"{_MASTER}a_token_that_is_added_again_in_another_form_still_has_replicas",
    "Blueprint._copy: share a copy: copy.deepcopy(root, memo)": f"{_MASTER}a_token_that_is_added_again_in_another_form_still_has_replicas",
    "strip: skip an invalidation: (log := log_of(backend)).earlier = {}": f"{_MASTER}a_token_that_is_added_again_in_another_form_still_has_replicas",
    "write: skip an invalidation: _backends.restore(node, state)": f"{_MASTER}a_lease_on_the_master_takes_back_a_token_that_it_added_again",
    "_method_hook.hook: skip an invalidation: log.earlier = {}": f"{_MASTER}a_token_that_is_added_again_in_another_form_still_has_replicas",
    "log.earlier.setdefault(index, []).append(before[index])": f"{_MASTER}a_call_beside_a_native_edit_does_not_hide_it",
    "fill: skip an invalidation: base.clear(node)": "wrappers/test_nothing_is_lost.py::test_any_container_is_followed",
    "Master.refresh: drop a lock: self.lock": f"{_POOL}a_list_that_is_lent_while_an_edit_is_taken_in_is_watched_too",
    "Master._adopt: skip an invalidation: self.handed = {}": f"{_MASTER}a_part_that_a_change_has_replaced_is_let_go",
    "Master.take_turns: skip an invalidation: self.stamp = None": f"{_MASTER}an_edit_is_seen_in_a_lent_list_that_is_too_long_to_compare",
    "Master.changing: drop a lock: self.lock": f"{_MASTER}a_read_waits_while_the_master_is_in_use",
    "Master.changing: return early: self.undo, self.stamp = (outer, None)": f"{_MASTER}a_call_on_the_master_leaves_no_truncation_on_the_backend",
    "Master.changing: skip an invalidation: undo.restore()": f"{_MASTER}a_method_that_fails_on_the_master_changes_nothing",
    "Master.changing: skip an invalidation: self.stamp = None": f"{_MASTER}a_generator_that_is_dropped_cleans_up_for_everybody",
    "Master.start_afresh: skip an invalidation: self.undo = None": f"{_MASTER}a_fork_takes_back_the_half_of_a_change_that_another_thread_was_making",
    "Master.start_afresh: skip an invalidation: undo.only((key for key, each in undo.saved.items() if each.kind is not Kind.BACKEND)).restore()": f"{_MASTER}a_fork_takes_back_the_half_of_a_change_that_another_thread_was_making",
    "Pool.start_afresh: skip an invalidation: self.master.start_afresh()": f"{_MASTER}a_fork_takes_back_the_half_of_a_change_that_another_thread_was_making",
    "del turn[None]": f"{_MASTER}coroutines_on_the_master_take_turns",
    "_Proxy.__getattr__: drop a lock: master.lock": f"{_MASTER}a_read_waits_while_the_master_is_in_use",
    "_Proxy.__del__: skip an invalidation: self._tokstress_pool.master.stamp = None": f"{_MASTER}a_generator_that_is_dropped_cleans_up_for_everybody",
    "commit: drop a lock: master.lock": f"{_MASTER}two_parts_that_are_lent_at_once_are_both_watched",
    "Master.register: drop a lock: self.lock": f"{_MASTER}a_proxy_may_be_made_while_another_is_looked_for",
    "Pool._call_master: drop a lock: master.lock": f"{_MASTER}two_parts_that_are_lent_at_once_are_both_watched",
    # A check does not interrupt the clean-up after an interrupt, or look at what a lease starts with.
    "Pool.mend: skip an invalidation: slot.replica = None": f"{_POOL}a_replica_whose_clean_up_is_interrupted_is_not_used_again",
    "Pool.take_out: skip an invalidation: self.mend(slot)": "wrappers/test_changes.py::test_a_lease_starts_with_no_truncation_left_over",
    "Pool.take_out: skip an invalidation: slot.replica = None": f"{_POOL}a_replica_whose_clean_up_is_interrupted_is_not_used_again",
    "Pool.call: skip an invalidation: self.mend(slot)": f"{_MASTER}a_replica_is_not_called_with_what_a_failed_method_left_on_it",
    "Bounded._make_or_wait: drop a lock: self._lock (2)": f"{_POOL}a_waiter_may_be_interrupted_just_as_it_is_served",
    # These need a tokenizer, or a method of its own, that the mutants' subjects do not have.
    "Blueprint.__init__: share a copy: copy.copy(record)": "wrappers/test_drop_in.py::test_a_warning_does_not_change_its_pickled_bytes",
    "_Proxy.__deepcopy__: share a copy: copy.deepcopy(self.__reduce_ex__(None)[1], memo)": f"{_POOL}a_deep_copy_of_a_guarded_original_shares_nothing_with_it",
    "Runner._make: share a copy: copy.deepcopy(self._params)": f"{_OFFLOAD}a_factory_that_edits_its_parameters_gets_them_whole_when_an_engine_goes_back",
    "Pool.start_afresh: skip an invalidation: self.shortcuts.start_afresh()": "wrappers/test_fast.py::test_a_child_may_write_to_a_cache_that_another_thread_was_writing_to",
    # These need a second pause, or a caller who waits, at a line that a check's fixed work does not come to.
    "Pool.slot: return early: slots.give(slot)": f"{_POOL}under_a_lock_a_call_waits_for_a_change",
    "Bounded._make_or_wait: drop a lock: self._lock": f"{_POOL}two_first_callers_of_a_pool_of_one_get_the_same_slot",
    "Bounded._serve: drop a lock: self._lock": f"{_POOL}two_slots_that_come_back_at_once_serve_one_waiter_once",
}  # fmt: skip
