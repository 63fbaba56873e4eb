/* Tags that belong to asyncio tasks. The library's tag is the thread's, so each plug-in calls this
 * before it allocates. It takes the GIL, but only while some task has a tag. */
#ifndef WEIR_PYTHON_TASK_TAGS_H
#define WEIR_PYTHON_TASK_TAGS_H

#ifdef __cplusplus
extern "C" {
#endif

/* Makes the thread's tag that of the task that is running, or else what it was outside tasks. */
void weir_py_follow_task(void);

#ifdef __cplusplus
}
#endif
#endif
